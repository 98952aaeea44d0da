# The paper's detector: DenseNet121 with a growth of 24, and SSD heads.
data: {dataset: gen1, bins: 5, size: [240, 304], window_ms: 125}
model: {blocks: [6, 12, 24, 16], width: 24}
augment: {shape_size: 50}
test: {shape_size: 50}
train: {epochs: 100, batch_size: 64, lr: 5.0e-4, keep_every: 10}
