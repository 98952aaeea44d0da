# What `python -m tools.ablations` trains.
# For every model: the head, optimizer and schedule of `x3d_best`, in a fifth of its epochs, with the flip and
# auxiliary targets.
set:
  head: {kind: slots, dropout: 0.2, factorised_slots: true, factorised_places: true, fourier_positions: true, attention_mass: true}
  input: {upsample: 1}
  augment: {epochs: 6, flip: 0.5, cutout: 0}
  loss: {ego: 0.5, absent_attention: 1, background: 0.5, auxiliary: 1}
  train: {epochs: 12, lr: 3.0e-3, muon: true, schedule: one_cycle, validate_every: 1000, keep_every: 1000, keep_best: false}
# The rows of a sweep. Each changes one thing, and is compared with the first.
single_models:
  base: {}
  no_flip: {augment: {flip: 0}}
  flip_always: {augment: {epochs: null}}
  cutout: {augment: {cutout: 0.5}}
  shapeaug: {augment: {shapes: 0.5}}
  adamw: {train: {muon: false}}
  no_auxiliary: {loss: {auxiliary: 0}}
  official_head: {head: {factorised_slots: false, factorised_places: false, fourier_positions: false, attention_mass: false}}
  upsampling: {input: {upsample: 2}}
# These rows are also scored with moving shapes drawn over the clips.
scored_under_shapes: [base, shapeaug]
# The student of the ensemble. Its twin takes as many steps from the same start, with labels alone.
student:
  train: {epochs: 6, lr: 2.0e-3, teacher_views: 2}
