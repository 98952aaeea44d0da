# Action-slot's published settings for OATS. To start from a model that was trained on TACO, pass model.init=MODEL.
model: {backbone: x3d_m, trunk: drifting}
input: {frames: 16, size: [224, 224], upsample: 1, stretch: true}
augment: {flip: 0.0, cutout: 0.0}
loss: {positive_weight: 10, absent_attention: 0.1, background: 0.1, ego: 0}
train: {epochs: 50, batch_size: 8, lr: 5.0e-4, weight_decay: 0.07}
