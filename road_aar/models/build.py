"""The one place where a video model is built from its config."""

from road_aar.config.video import Config
from road_aar.errors import UserError, suggestion
from road_aar.models.backbones import build_backbone
from road_aar.models.heads.base import Head
from road_aar.models.heads.slots import SlotHead
from road_aar.models.heads.tracks import TrackHead
from road_aar.models.video_model import VideoModel

HEADS: dict[str, type[Head]] = {"slots": SlotHead, "tracks": TrackHead}


def build_model(config: Config) -> VideoModel:
    """A model with random weights, in training mode."""
    backbone = build_backbone(config.model.backbone, config.input.shape, config.model.architecture)
    return VideoModel(config, backbone, build_head(config, backbone.channels))


def build_head(config: Config, channels: int) -> Head:
    if config.head.kind not in HEADS:
        raise UserError(f"head.kind cannot be {config.head.kind}. {suggestion(config.head.kind, HEADS)}")
    return HEADS[config.head.kind](config, channels)
