# The paper's ResNet-34, with its best shape size for CIFAR10-DVS.
data: {dataset: cifar10_dvs}
augment: {shape_size: 50}
