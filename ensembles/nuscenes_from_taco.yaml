# Action-slot as published on nuScenes, from a TACO model (pass model.init=MODEL).
# It is one model, scored on the middle window. We take its last epoch; upstream picks the best on the test set.
windows: middle
backbones:
  x3d:
    config: nuscenes_from_taco
