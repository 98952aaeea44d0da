"""Random weights in the publishers' layouts, for the tests and benchmarks."""

from pathlib import Path

import torch

from road_aar.models.backbones import build_backbone
from road_aar.models.backbones.pytorchvideo_import import x3d_m


def write_x3d_m(path: Path) -> Path:
    """Write random X3D-M weights in the layout of the published X3D_M.pyth, and return `path`.

    The batch norms are scaled so that activations keep their magnitude through the stages.
    """
    torch.manual_seed(0)
    network = x3d_m(pretrained=False)
    for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm3d)):
        norm.weight.data.uniform_(0.2, 0.6)
        norm.bias.data.normal_(0, 0.1)
    torch.save({"model_state": network.state_dict(), "epoch": 300, "cfg": "MODEL: {}"}, path)
    return path


def transformer_state(name: str) -> dict[str, torch.Tensor]:
    """Return a state dict with random weights for the transformer backbone `name`, with its blocks under `blocks.`."""
    embedding, *blocks = build_backbone(name, (2, 112, 112)).stages
    return embedding.state_dict() | torch.nn.Sequential(*blocks).state_dict(prefix="blocks.")
