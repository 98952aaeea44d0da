# A baseline of the study: `demo` with AdamW, and with neither places in its slots nor auxiliary targets.
windows: all
backbones:
  tiny:
    config: tiny
    set:
      head: {factorised_places: false}
      augment: {epochs: 6}
      loss: {auxiliary: 0}
      train: {epochs: 12, lr: 2.0e-3, muon: false}
    lengths: [8, 6]
    branches: [standard, vehicle_single, vehicle_group, pedestrian_single, pedestrian_group]
    epochs: [11, 12]
    warm_start:
      epochs: [2]
      set:
        augment: {epochs: 0}
        train: {epochs: 2, lr: 1.0e-3}
