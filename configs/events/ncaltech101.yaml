# The paper's ResNet-34, with its best shape size for N-Caltech101.
data: {dataset: ncaltech101}
augment: {shape_size: 30}
