# X3D-S, at the length that it was pretrained on.
model: {backbone: x3d_s}
input: {frames: 13, upsample: 1}
