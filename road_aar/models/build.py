"""Builds a video model from its config. No other module constructs one."""

from contextlib import nullcontext

import road_aar.models.heads.pooled  # importing each of these modules registers a built-in head
import road_aar.models.heads.slots
import road_aar.models.heads.tracks  # noqa: F401
from road_aar.config.video import Config
from road_aar.errors import UserError
from road_aar.models.backbones import build_backbone, is_video_transformer
from road_aar.models.backbones.base import Backbone
from road_aar.models.heads.base import Head
from road_aar.models.skipped_initialization import SkipRandomInitialization
from road_aar.models.video_model import VideoModel


def build_model(config: Config, backbone: Backbone | None = None) -> VideoModel:
    """Build a model with random weights, in training mode. Pass `backbone` to use one that is already built."""
    backbone = backbone or backbone_for(config)
    return VideoModel(config, backbone, build_head(config, backbone.channels))


def backbone_for(config: Config, *, initialize: bool = True) -> Backbone:
    """Build the backbone that `config` names, with random weights.

    Pass `initialize=False` if all of its weights will be replaced or never used. A video transformer's weights then
    stay uninitialised. Other backbones still get random weights, since they may run a trial input while they are
    built.
    """
    name = config.model.backbone
    with SkipRandomInitialization() if not initialize and is_video_transformer(name) else nullcontext():
        backbone = build_backbone(name, config.input.shape, config.model.architecture, config.plugins.get(name))
    if not (isinstance(backbone, Backbone) and hasattr(backbone, "stages") and hasattr(backbone, "channels")):
        raise UserError(f"The backbone {name} must be a road_aar.plugins.Backbone that sets `stages` and `channels`.")
    return backbone


def build_head(config: Config, channels: int) -> Head:
    """Build the head that `config` names, with random weights, for backbone features with `channels` channels."""
    head = config.part("head", config.head.kind, "head.kind")(config, channels)
    if not isinstance(head, Head):
        raise UserError(f"The head {config.head.kind} must be a subclass of road_aar.plugins.Head.")
    return head
