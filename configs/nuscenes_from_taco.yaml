# Action-slot's published settings for nuScenes, from a model that was trained on TACO: pass model.init=MODEL.
model: {backbone: x3d_m, trunk: drifting, init: YOUR_TACO_MODEL}
input: {frames: 16, size: [256, 768], upsample: 1, stretch: true}
augment: {flip: 0.0, cutout: 0.0}
loss: {positive_weight: 20, absent_attention: 1, background: 0.5, ego: 0.5}
train: {epochs: 100, batch_size: 8, lr: 5.0e-4, weight_decay: 0.07}
