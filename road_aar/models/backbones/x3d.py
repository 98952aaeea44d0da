"""X3D (Feichtenhofer, https://arxiv.org/abs/2004.04730) from pytorchvideo, without its classifier."""

import warnings
from pathlib import Path

import torch
from torch import nn

from road_aar.download import download_once
from road_aar.models.backbones.base import Backbone, Shape
from road_aar.models.checkpoints import load_exactly, read_checkpoint

# One of its dependencies calls the deprecated torch.jit.script on import.
with warnings.catch_warnings(action="ignore"):
    from pytorchvideo.models.x3d import create_x3d

MODEL_ZOO = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics"


class X3D(Backbone):
    channels = 192
    stride = (1, 32, 32)
    mean = (0.45, 0.45, 0.45)
    std = (0.225, 0.225, 0.225)
    train_blocks = 2

    def __init__(self, shape: Shape, *, size: str) -> None:
        super().__init__()
        self.file_name = f"X3D_{size}.pyth"
        # nn.SiLU is pytorchvideo's Swish as one native operation.
        network = create_x3d(depth_factor=5.0 if size == "L" else 2.2, inner_act=nn.SiLU)
        self.stages = nn.Sequential(*network.blocks[:-1])

    def blocks(self, stage: nn.Module) -> list[nn.Module]:
        return list(getattr(stage, "res_blocks", [stage]))

    def published_weights(self) -> Path:
        # The place where pytorchvideo keeps it, so a copy that is there already is used.
        path = Path(torch.hub.get_dir()) / "checkpoints" / self.file_name
        advice = f"Fetch it on another machine, and put it at {path} or pass model.weights=FILE."
        return download_once(f"{MODEL_ZOO}/{self.file_name}", path, advice=advice)

    def load_published(self, path: Path) -> None:
        load_exactly(self.stages, read_checkpoint(path), path, rename="blocks.{}".format, spare=("blocks.5.",))
