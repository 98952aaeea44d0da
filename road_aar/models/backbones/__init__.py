"""The table of backbones."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from road_aar.errors import UserError, suggestion
from road_aar.models.backbones.base import Backbone, Shape


def _make(module: str, name: str, shape: Shape, **arguments: object) -> Backbone:
    """Import on first use: each backbone's library takes a second or more to load."""
    return getattr(import_module(f"{__name__}.{module}"), name)(shape, **arguments)


BACKBONES: dict[str, Callable[[Shape], Backbone]] = {
    "tiny": partial(_make, "tiny", "Tiny"),
    "x3d_m": partial(_make, "x3d", "X3D", size="M"),
}


def build_backbone(name: str, shape: Shape) -> Backbone:
    if name not in BACKBONES:
        raise UserError(f"model.backbone cannot be {name}. {suggestion(name, BACKBONES)}")
    return BACKBONES[name](shape)
