# A small ensemble with every branch, for two CPU cores.
windows: all
backbones:
  tiny:
    config: tiny
    lengths: [8, 9]
    branches: [all]  # for TACO: standard, and single and grouped vehicles and pedestrians
    epochs: [7, 8]
    # There are no pretrained weights, so the other members start from the first standard model and share its trunk.
    warm_start:
      epochs: [2]
      set:
        augment: {epochs: 0}
        train: {epochs: 2, lr: 3.0e-3}
student:
  augment: {flip: 0.0}
  loss: {teacher: 0.9}
  train: {epochs: 4, lr: 7.0e-3, teacher_views: 2}
