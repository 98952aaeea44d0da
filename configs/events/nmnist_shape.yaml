# A small ResNet for a CPU. nmnist_geo and nmnist_shape differ in augment.shape alone.
data: {dataset: nmnist, bins: 3, size: [34, 34]}
model: {blocks: [1, 1, 1], width: 16, stem_stride: 2}
augment: {shift: 2, flip: 0.0, degrees: 10, shape: 0.8, shape_size: 13}
test: {shape_size: 13}
train: {epochs: 120, batch_size: 16, lr: 6.0e-3, weight_decay: 0.05, muon: true, schedule: one_cycle}
