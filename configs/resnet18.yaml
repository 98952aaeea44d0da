# An ImageNet ResNet-18 on each frame. `model.backbone=timm:NAME` takes any other timm model.
model: {backbone: "timm:resnet18.a1_in1k"}
input: {frames: 16, size: [256, 768], upsample: 1}
