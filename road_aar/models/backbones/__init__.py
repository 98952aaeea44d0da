"""The table of backbones."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from road_aar.config.hub_backbones import HUB_PREFIX
from road_aar.errors import UserError, suggestion
from road_aar.models.backbones.base import Backbone, Shape

TIMM = "timm:"
TRACKS = "tracks"  # alone, or as tracks:DETECTOR


def _make(module: str, kind: str, shape: Shape, **arguments: object) -> Backbone:
    """Import on first use: each backbone's library takes a second or more to load."""
    return getattr(import_module(f"{__name__}.{module}"), kind)(shape, **arguments)


BACKBONES: dict[str, Callable[[Shape], Backbone]] = {
    "tiny": partial(_make, "tiny", "Tiny"),
    **{f"x3d_{size.lower()}": partial(_make, "x3d", "X3D", size=size) for size in ("XS", "S", "M", "L")},
    **{f"internvideo_{size.lower()}": partial(_make, "internvideo", "InternVideo", size=size) for size in "BL"},
    **{f"internvideo2_{size.lower()}": partial(_make, "internvideo2", "InternVideo2", size=size) for size in "SBL"},
    "vjepa2_l": partial(_make, "vjepa2", "VJEPA2", checkpoint="facebook/vjepa2-vitl-fpc64-256", architecture={}),
}


def build_backbone(name: str, shape: Shape, architecture: Mapping[str, Any] | None = None) -> Backbone:
    """A backbone of the table, `timm:NAME`, or `hf:NAME` with the `architecture` that its config.json gives."""
    if name.startswith(HUB_PREFIX):
        return _make(
            "vjepa2", "VJEPA2", shape, checkpoint=name.removeprefix(HUB_PREFIX), architecture=architecture or {}
        )
    if name.partition(":")[0] == TRACKS:
        return _make("tracks", "TrackBackbone", shape, **{"detector": name.partition(":")[2]} if ":" in name else {})
    if name.startswith(TIMM):
        return _make("timm_image", "TimmImage", shape, name=name.removeprefix(TIMM))
    if name not in BACKBONES:
        known = [*BACKBONES, TRACKS, f"{TIMM}NAME", f"{HUB_PREFIX}NAME"]
        raise UserError(f"model.backbone cannot be {name}. {suggestion(name, known)}")
    return BACKBONES[name](shape)
