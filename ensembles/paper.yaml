# The first-place method of the ECCV 2024 ROAD++ challenge, track 3 (https://arxiv.org/abs/2410.23092).
# docs/paper.md lists the choices that the paper leaves open.
#
# One departure from the official code: the frozen trunk's BatchNorm statistics are re-estimated once and
# then fixed, so that members share it. `model.trunk=drifting` lets them drift, as the official code does.
windows: all
backbones:
  x3d:
    config: x3d_m
    lengths: [16, 32, 64]
    branches: [all]  # for TACO: standard, and single and grouped vehicles and pedestrians
    epochs: [60, 70, 80, 90, 100]
  internvideo:
    config: internvideo_b
    lengths: [16]
    branches: [all]  # for TACO: standard, and single and grouped vehicles and pedestrians
    epochs: [60, 70, 80, 90, 100]
