# X3D-L, at the length that it was pretrained on.
model: {backbone: x3d_l}
input: {frames: 16, upsample: 1}
