# What `python -m tools.fair_study` trains. Each method is compared with the first.
rates: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2, 3.0e-2]
first_rates: [1.0e-3, 3.0e-3]
# For every method. The rate is constant, as in the paper, so a run can go on until its val mAP stops rising. The moving
# average does for one model what the paper's fusion of epochs does.
set:
  - train.schedule=constant
  - train.ema_decay=0.995
  - train.epochs=100
  - train.patience=8
  - train.validate_every=2
  - train.keep_every=1000
methods:
  official: &official
    head: {kind: slots, dropout: 0.5, factorised_slots: false, factorised_places: false, fourier_positions: false, attention_mass: false}
    loss: {ego: 0.5, absent_attention: 1, background: 0.5, auxiliary: 0}
    train: {muon: false}
  pooled:
    head: {kind: pooled, dropout: 0.5}
    loss: {auxiliary: 0}
    train: {muon: false}
  ours:
    head: {kind: slots, dropout: 0.2, factorised_slots: true, factorised_places: true, fourier_positions: true, attention_mass: true}
    loss: {ego: 0.5, absent_attention: 1, background: 0.5, auxiliary: 1}
    train: {muon: true}
