# InternVideo2-B, at its own 8 frames. The sides are multiples of its 14-pixel patches.
model: {backbone: internvideo2_b}
input: {frames: 8, size: [224, 672], upsample: 1}
train: {backbone_lr_scale: 0.2}
