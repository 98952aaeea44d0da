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


def _import_and_build(module: str, class_name: str, shape: Shape, **arguments: object) -> Backbone:
    """Import `module` from this package, and build its backbone class `class_name` for videos of `shape`.

    The import is deferred because each backbone's library takes a second or more to load.
    """
    return getattr(import_module(f"{__name__}.{module}"), class_name)(shape, **arguments)


_VIDEO_TRANSFORMERS = {
    **{
        f"internvideo_{size.lower()}": partial(_import_and_build, "internvideo", "InternVideo", size=size)
        for size in "BL"
    },
    **{
        f"internvideo2_{size.lower()}": partial(_import_and_build, "internvideo2", "InternVideo2", size=size)
        for size in "SBL"
    },
    "vjepa2_l": partial(
        _import_and_build, "vjepa2", "VJEPA2", checkpoint="facebook/vjepa2-vitl-fpc64-256", architecture={}
    ),
}
_BUILT_IN = {
    "tiny": partial(_import_and_build, "tiny", "Tiny"),
    **{f"x3d_{size.lower()}": partial(_import_and_build, "x3d", "X3D", size=size) for size in ("XS", "S", "M", "L")},
    **_VIDEO_TRANSFORMERS,
    "tracks": partial(_import_and_build, "tracks", "TrackBackbone"),
}
for _name, _factory in _BUILT_IN.items():
    registry.register("backbone", _name)(_factory)


def is_video_transformer(name: str) -> bool:
    """Return whether the backbone called `name` is an InternVideo, InternVideo2 or V-JEPA 2 model."""
    return name in _VIDEO_TRANSFORMERS or name.startswith(HUB_PREFIX)


def build_backbone(
    name: str, shape: Shape, architecture: Mapping[str, Any] | None = None, settings: Mapping[str, Any] | None = None
) -> Backbone:
    """Build the backbone called `name`, with random weights, for videos of `shape` (frames, height, width).

    `name` is a registered backbone, `timm:NAME`, `tracks:DETECTOR` or `hf:NAME`. `architecture` holds values from
    the config.json of an `hf:` backbone, and `settings` holds a plug-in backbone's own settings.
    """
    if name.startswith(HUB_PREFIX):
        return _import_and_build(
            "vjepa2", "VJEPA2", shape, checkpoint=name.removeprefix(HUB_PREFIX), architecture=architecture or {}
        )
    if name.startswith(TRACKS):
        return _BUILT_IN["tracks"](shape, detector=name.removeprefix(TRACKS))
    if name.startswith(TIMM):
        return _import_and_build("timm_image", "TimmImage", shape, name=name.removeprefix(TIMM))
    part = registry.find("backbone", name, "model.backbone", (f"{TIMM}NAME", f"{HUB_PREFIX}NAME"))
    return part.bound(settings if settings and part.origin else {})(shape)
