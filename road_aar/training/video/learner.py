"""A video model in training."""

import math

import torch
from torch import Tensor

from road_aar.config.video import Config
from road_aar.models.activation_checkpointing import needs_recompute
from road_aar.models.batch_norm_folding import folded
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices
from road_aar.training.learner import Learner
from road_aar.training.optimizers import build_optimisers
from road_aar.training.video.batches import Batch


class SharedTrunk:
    """A fixed trunk, which runs once for a batch, however many models ask."""

    def __init__(self, model: VideoModel) -> None:
        self.network = folded(model.trunk, model.backbone)
        self.last: dict[int, Tensor] = {}

    def features(self, batch: Batch) -> Tensor:
        if batch.step not in self.last:
            assert batch.frames is not None
            self.last.clear()
            self.last[batch.step] = self.network.in_passes(batch.frames)
        return self.last[batch.step]


class VideoLearner(Learner):
    config: Config
    model: VideoModel
    trunk: SharedTrunk | None = None

    @property
    def terms(self) -> dict[str, float]:
        return self.model.head.loss_weights

    def prepare(self) -> dict[str, torch.optim.Optimizer]:
        self.model.set_recompute(wants_recompute(self.model, self.order.size, self.precision, self.device))
        train, pretrained = self.config.train, self.config.model.weights != "random"
        return build_optimisers(
            self.model, train, self.model.backbone.stages, train.backbone_lr_scale, pretrained=pretrained
        )

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with devices.autocast(self.precision, self.device):
            features = self.trunk.features(batch) if self.trunk and batch.features is None else batch.features
            prediction = self.network(batch.frames, features)
        return self.model.head.losses(prediction, batch.targets, self.model.own, self.step / self.steps)


def wants_recompute(model: VideoModel, batch_size: float, precision: str, device: torch.device) -> bool:
    """Unless it is set, activation checkpointing is on when a batch would fill over half of the memory."""
    config, seen = model.config, model.config.input
    if config.train.checkpointing is not None:
        return config.train.checkpointing
    if config.trunk_is_fixed and len(model.tail) == 1:
        return False  # only the neck would be recomputed, which is not worth a pass through the trunk to measure
    # BatchNorm refuses one value for each channel, which one very small clip may come to.
    count = 2 if math.prod(seen.shape[1:]) <= 128**2 else 1
    clips = torch.zeros(count, seen.frames, *seen.size, 3, dtype=torch.uint8, device=device)
    return needs_recompute(model, clips, batch_size, precision)
