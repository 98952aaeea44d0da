# Our recommendation at full size. It rests on the study's synthetic scenes (docs/study.md), and has not run on TACO.
windows: 4
backbones:
  x3d:
    config: x3d_best
    lengths: [16, 32]
    epochs: [50, 55, 60]
    average: true
student:
  train: {epochs: 20, lr: 5.0e-4, teacher_views: 5}
