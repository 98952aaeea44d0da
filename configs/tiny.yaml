# A small model that learns from scratch in minutes on a CPU.
model: {backbone: tiny, weights: random}
head:
  width: 64
  dropout: 0.0
  factorised_slots: true
  factorised_places: true
  fourier_positions: true
  attention_mass: true
input: {frames: 8, size: [64, 192], upsample: 1}
augment: {epochs: 4}
# At the official weights, the ego and background terms crowd out distant agents in so small a model.
loss: {ego: 0.1, absent_attention: 10, background: 0.05, enlarge_attention: false, auxiliary: 1}
train: {epochs: 8, batch_size: 16, lr: 4.0e-3, muon: true, schedule: one_cycle, keep_every: 2, validate_every: 2}
