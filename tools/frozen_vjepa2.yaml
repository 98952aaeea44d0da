# The fair study's config for a frozen V-JEPA 2 on two CPU cores. Each clip passes through the backbone once, so
# training sees one window of it, and no flip.
model: {backbone: vjepa2_l}
head: {width: 64}
input: {frames: 8, size: [64, 192], upsample: 1}
augment: {epochs: 0}
loss: {enlarge_attention: false}
train: {batch_size: 16, windows: 1}
cache: {features: true}
