# A second backbone for the study: our head on a frozen ResNet-18, which sees each frame alone.
model: {backbone: "timm:resnet18.a1_in1k", train_blocks: 0}
head: {width: 64, dropout: 0.2, factorised_slots: true, factorised_places: true, fourier_positions: true, attention_mass: true}
input: {frames: 8, size: [96, 288], upsample: 1}
augment: {epochs: 0}
loss: {enlarge_attention: false, auxiliary: 1}
train: {batch_size: 16, windows: 1, epochs: 12, lr: 3.0e-3, muon: true, schedule: one_cycle, validate_every: 4, keep_every: 1000}
cache: {features: true}
