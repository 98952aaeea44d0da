# X3D-M with what gained in the study (docs/study.md): the head's four options and Muon. The flip, Cutout, upsampling
# and auxiliary targets did not gain there, and are off. The rates are a cautious step from the paper's.
model: {backbone: x3d_m}
head: {dropout: 0.2, factorised_slots: true, factorised_places: true, fourier_positions: true, attention_mass: true}
input: {frames: 16, size: [256, 768], upsample: 1}
augment: {epochs: 30, flip: 0.0, cutout: 0.0}  # `epochs` applies to any augmentation that you turn on
train: {epochs: 60, batch_size: 8, lr: 1.0e-3, backbone_lr_scale: 0.5, muon: true, schedule: one_cycle, validate_every: 5}
