# The paper's ResNet-34, with its best shape size for N-CARS.
data: {dataset: ncars}
augment: {shape_size: 10}
