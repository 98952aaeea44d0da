"""Builds a model's optimisers, and computes their learning-rate schedule."""

import math

import torch
from torch import nn

from road_aar.config.base import LoopConfig
from road_aar.training.muon import Muon, matrices

_WARM_UP = {"cosine": 0.025, "one_cycle": 0.2}  # each schedule's warm-up, as a share of all steps


def build_optimizers(
    model: nn.Module,
    settings: LoopConfig,
    backbone: nn.Module | None = None,
    backbone_scale: float = 1.0,
    *,
    pretrained: bool = False,
) -> dict[str, torch.optim.Optimizer]:
    """Return the optimisers of `model`'s trainable parameters by name: `adamw`, and `muon` if it has any to train.

    With `settings.muon`, Muon takes the weight matrices that start from random values, so not those of a
    `pretrained` backbone. AdamW takes the rest. Each parameter group has a `scale`, by which the caller multiplies
    the learning rate: `backbone_scale` for the parameters of `backbone`, and 1 for the others.
    """
    backbone_parameters = set(backbone.parameters() if backbone else ())

    def groups(parameters: list[nn.Parameter]) -> list[dict[str, object]]:
        """Split `parameters` into two optimiser groups: those outside the backbone, and those in it."""
        return [
            {"params": [each for each in parameters if each not in backbone_parameters], "scale": 1.0},
            {"params": [each for each in parameters if each in backbone_parameters], "scale": backbone_scale},
        ]

    optimizers: dict[str, torch.optim.Optimizer] = {}
    muon_parameters = [
        each for each in matrices(model) if settings.muon and not (pretrained and each in backbone_parameters)
    ]
    if muon_parameters:
        optimizers["muon"] = Muon(groups(muon_parameters), settings.weight_decay)
    in_muon = set(muon_parameters)
    adamw_parameters = [each for each in model.parameters() if each.requires_grad and each not in in_muon]
    return optimizers | {
        "adamw": torch.optim.AdamW(groups(adamw_parameters), weight_decay=settings.weight_decay, fused=True)
    }


def learning_rate(settings: LoopConfig, progress: float) -> float:
    """Return the learning rate at `progress`, the share of all training steps that has been taken, from 0 to 1.

    Unless the schedule is constant, the rate rises linearly to `settings.lr`, and then falls to 0 along a cosine.
    """
    if settings.schedule == "constant":
        return settings.lr
    warm_up = _WARM_UP[settings.schedule]
    decay_progress = max(0.0, progress - warm_up) / (1 - warm_up)
    return settings.lr * min(progress / warm_up, (1 + math.cos(math.pi * decay_progress)) / 2)
