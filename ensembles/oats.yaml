# Action-slot as published on OATS.
# It is one model, scored on the middle window. We take its last epoch; upstream picks the best on the test set.
windows: middle
backbones:
  x3d:
    config: oats
