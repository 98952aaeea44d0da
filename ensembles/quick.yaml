# For one GPU and one night: the parts of the paper's method that cost little. The five branches train in one
# pass through one trunk, and the epochs and windows need no more training. Other lengths, upsampling and
# InternVideo each multiply the cost, and are left out.
windows: all
backbones:
  x3d:
    config: x3d_m
    set:
      input: {upsample: 1}
      augment: {epochs: 40}
      train: {epochs: 80, validate_every: 5}
    lengths: [16]
    branches: [all]  # for TACO: standard, and single and grouped vehicles and pedestrians
    epochs: [60, 70, 80]
