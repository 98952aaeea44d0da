# The paper's method on the demo's backbone, in the demo's time: the official head and losses, AdamW at a constant
# rate, and 2x upsampling, which makes an epoch cost four.
windows: all
backbones:
  tiny:
    config: tiny
    set:
      head: {factorised_slots: false, factorised_places: false, fourier_positions: false, attention_mass: false}
      input: {upsample: 2}
      augment: {epochs: 1}
      loss: {ego: 0.5, absent_attention: 1, background: 0.5, enlarge_attention: true, auxiliary: 0}
      train: {epochs: 2, lr: 2.0e-3, muon: false, schedule: constant}
    lengths: [8, 6]
    branches: [all]  # for TACO: standard, and single and grouped vehicles and pedestrians
    epochs: [1, 2]
    warm_start:
      epochs: [1]
      set:
        augment: {epochs: 0}
        train: {epochs: 1, lr: 1.0e-3}
