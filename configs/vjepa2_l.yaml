# V-JEPA 2's ViT-L, frozen, under our head. Its features are cached, so only the flip augments, and training draws
# from two windows of each clip. A saved model holds the backbone's 1.2 GB, so only the last epoch is kept.
# The head's settings follow x3d_best, and have not been tuned on real footage.
model: {backbone: vjepa2_l}
head: {dropout: 0.2, factorised_slots: true, factorised_places: true, fourier_positions: true, attention_mass: true}
input: {frames: 16, size: [256, 768], upsample: 1}
augment: {epochs: null, flip: 0.5, cutout: 0.0}
loss: {auxiliary: 1}
train: {epochs: 30, batch_size: 8, lr: 1.0e-3, muon: true, schedule: one_cycle, windows: 2, keep_every: 1000}
cache: {features: true}
