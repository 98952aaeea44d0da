# The first-place paper's X3D model. Every setting is a default; the paper's own are repeated here.
model: {backbone: x3d_m}
input: {frames: 16, size: [256, 768], upsample: 2}
augment: {epochs: 50, flip: 0.5, cutout: 0.5}
train: {epochs: 100, batch_size: 8, lr: 5.0e-4, weight_decay: 0.07}
