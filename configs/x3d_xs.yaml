# X3D-XS, at the length that it was pretrained on.
model: {backbone: x3d_xs}
input: {frames: 4, upsample: 1}
