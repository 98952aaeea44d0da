# What `python -m tools.study` trains. Each entry has a number of seeds.
recipes:
  demo: {recipe: demo, seeds: 3}
  demo_adamw: {recipe: tools/demo_adamw.yaml, seeds: 3}
  demo_paper: {recipe: demo_paper, seeds: 3}
# Students of `demo`, each compared with the first or with the one that it names.
students:
  labels_only: {seeds: 3, teachers: false}
  labels_only_slower: {seeds: 3, teachers: false, set: [student.train.lr=4e-3]}
  distilled: {seeds: 3}
  distilled_unlabelled: {unlabelled: test}
  labels_only_short: {seeds: 3, teachers: false, set: [student.train.epochs=2, student.train.lr=2e-3]}
  distilled_short: {seeds: 3, against: labels_only_short, set: [student.train.epochs=2, student.train.lr=3e-3]}

# Single models: `config` with `set`, and then one change.
config: tiny
set: [train.epochs=4, augment.epochs=2]
singles:
  base: {seeds: 2}
  no_flip: {set: [augment.flip=0]}
  no_cutout: {set: [augment.cutout=0]}
  augment_always: {set: [augment.epochs=4]}
  shapes: {set: [augment.shapes=0.5, augment.epochs=4]}
  upsampling: {set: [input.upsample=2]}
  adamw: {set: [train.muon=false, train.lr=2e-3]}
  constant_rate: {set: [train.schedule=constant, train.lr=2e-3, train.keep_every=1]}
  no_auxiliary: {set: [loss.auxiliary=0]}
  no_places: {set: [head.factorised_places=false]}
  fixed_slots: {set: [head.factorised_slots=false, head.factorised_places=false]}
  no_fourier: {set: [head.fourier_positions=false]}
  no_mass: {set: [head.attention_mass=false]}
  resnet18:
    set: [model.backbone=timm:resnet18.a1_in1k, model.weights=pretrained, input.frames=4, train.epochs=1, train.lr=2e-3]
  resnet18_random:
    set: [model.backbone=timm:resnet18.a1_in1k, input.frames=4, train.epochs=1, train.lr=2e-3]
