"""A model's optimisers and their schedule."""

import math

import torch
from torch import nn

from road_aar.config.base import LoopConfig
from road_aar.training.muon import Muon, matrices

_WARM_UP = {"cosine": 0.025, "one_cycle": 0.2}  # as a share of the steps


def build_optimisers(
    model: nn.Module,
    settings: LoopConfig,
    backbone: nn.Module | None = None,
    backbone_scale: float = 1.0,
    *,
    pretrained: bool = False,
) -> dict[str, torch.optim.Optimizer]:
    """Each group of parameters has a `scale` for its learning rate. Muon takes only matrices that started random."""
    slower = set(backbone.parameters() if backbone else ())

    def groups(parameters: list[nn.Parameter]) -> list[dict[str, object]]:
        return [
            {"params": [each for each in parameters if each not in slower], "scale": 1.0},
            {"params": [each for each in parameters if each in slower], "scale": backbone_scale},
        ]

    optimisers: dict[str, torch.optim.Optimizer] = {}
    orthogonal = [each for each in matrices(model) if settings.muon and not (pretrained and each in slower)]
    if orthogonal:
        optimisers["muon"] = Muon(groups(orthogonal), settings.weight_decay)
    taken = set(orthogonal)
    rest = [each for each in model.parameters() if each.requires_grad and each not in taken]
    return optimisers | {"adamw": torch.optim.AdamW(groups(rest), weight_decay=settings.weight_decay, fused=True)}


def learning_rate(settings: LoopConfig, done: float) -> float:
    """When a share `done` of the steps is taken."""
    if settings.schedule == "constant":
        return settings.lr
    rise = _WARM_UP[settings.schedule]
    fall = max(0.0, done - rise) / (1 - rise)
    return settings.lr * min(done / rise, (1 + math.cos(math.pi * fall)) / 2)
