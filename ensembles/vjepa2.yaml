# Every branch on one frozen V-JEPA 2, which runs once for all of them. Its weights download without an account.
windows: all
backbones:
  vjepa2:
    config: vjepa2_l
    branches: [all]
