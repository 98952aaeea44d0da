# InternVideo's large ViT.
model: {backbone: internvideo_l}
input: {frames: 16, size: [256, 768], upsample: 1}
train: {backbone_lr_scale: 0.2}
