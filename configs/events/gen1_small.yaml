# A small detector on shrunken frames, for a CPU.
data: {dataset: gen1, bins: 3, size: [64, 80], window_ms: 125}
model: {blocks: [2, 2, 2, 2], width: 12}
augment: {shape_size: 13}
test: {shape_size: 13}
train: {epochs: 20, batch_size: 16, lr: 4.0e-3, muon: true, schedule: one_cycle}
