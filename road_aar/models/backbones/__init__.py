"""Registers the built-in backbones, and builds one by name."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

from road_aar.config import registry
from road_aar.config.hub_backbones import HUB_PREFIX
from road_aar.models.backbones.base import Backbone, Shape

TIMM = "timm:"
TRACKS = "tracks:"


def _make(module: str, kind: str, shape: Shape, **arguments: object) -> Backbone:
    """Import on first use: each backbone's library takes a second or more to load."""
    return getattr(import_module(f"{__name__}.{module}"), kind)(shape, **arguments)


_VIDEO_TRANSFORMERS = {
    **{f"internvideo_{size.lower()}": partial(_make, "internvideo", "InternVideo", size=size) for size in "BL"},
    **{f"internvideo2_{size.lower()}": partial(_make, "internvideo2", "InternVideo2", size=size) for size in "SBL"},
    "vjepa2_l": partial(_make, "vjepa2", "VJEPA2", checkpoint="facebook/vjepa2-vitl-fpc64-256", architecture={}),
}
_BUILT_IN = {
    "tiny": partial(_make, "tiny", "Tiny"),
    **{f"x3d_{size.lower()}": partial(_make, "x3d", "X3D", size=size) for size in ("XS", "S", "M", "L")},
    **_VIDEO_TRANSFORMERS,
    "tracks": partial(_make, "tracks", "TrackBackbone"),
}
for _name, _factory in _BUILT_IN.items():
    registry.register("backbone", _name)(_factory)


def is_video_transformer(name: str) -> bool:
    """Whether `name` is InternVideo, InternVideo2 or a V-JEPA 2."""
    return name in _VIDEO_TRANSFORMERS or name.startswith(HUB_PREFIX)


def build_backbone(
    name: str, shape: Shape, architecture: Mapping[str, Any] | None = None, settings: Mapping[str, Any] | None = None
) -> Backbone:
    """A registered backbone, `timm:NAME`, `tracks:DETECTOR` or `hf:NAME`.

    `architecture` is from the config.json of an `hf:` backbone, and `settings` are a plug-in's own.
    """
    if name.startswith(HUB_PREFIX):
        return _make(
            "vjepa2", "VJEPA2", shape, checkpoint=name.removeprefix(HUB_PREFIX), architecture=architecture or {}
        )
    if name.startswith(TRACKS):
        return _BUILT_IN["tracks"](shape, detector=name.removeprefix(TRACKS))
    if name.startswith(TIMM):
        return _make("timm_image", "TimmImage", shape, name=name.removeprefix(TIMM))
    part = registry.find("backbone", name, "model.backbone", (f"{TIMM}NAME", f"{HUB_PREFIX}NAME"))
    return part.bound(settings if settings and part.origin else {})(shape)
