"""A video model in training."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from road_aar.augment.targets import Targets
from road_aar.config.video import Config
from road_aar.errors import UserError
from road_aar.models.activation_checkpointing import needs_recompute
from road_aar.models.batch_norm_folding import folded
from road_aar.models.heads.base import Prediction
from road_aar.models.losses import Losses, plugin_loss
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, distributed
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
        return self.model.head.loss_weights | {name: self.config.loss.extra[name] for name in self.plugin_losses}

    @cached_property
    def plugin_losses(self) -> dict[str, Callable[[Prediction, Targets], Tensor]]:
        return plugin_losses(self.model)

    def prepare(self) -> dict[str, torch.optim.Optimizer]:
        self.model.set_recompute(wants_recompute(self.model, self.order.size, self.precision, self.device))
        train, pretrained = self.config.train, self.config.model.weights != "random"
        return build_optimisers(
            self.model, train, self.model.backbone.stages, train.backbone_lr_scale, pretrained=pretrained
        )

    def losses(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        if self.trunk and batch.features is None:
            with devices.autocast(self.precision, self.device):
                batch = batch._replace(features=self.trunk.features(batch))
        # Every process must take the same number of passes, and none may be empty.
        most = min(self.order.size // distributed.count(), len(batch.targets.activities))
        parts, counts = batch.split(min(self.config.train.accumulate, most)), None
        for part in parts:
            # Gradients are exchanged between processes once, after the last part.
            with self._without_gradient_exchange() if part is not parts[-1] else nullcontext():
                with devices.autocast(self.precision, self.device):
                    prediction = self.network(part.frames, part.features)
                losses = self._losses(prediction, part.targets)
                if counts is None:
                    counts = sum((self._counts(prediction, later.targets) for later in parts[1:]), losses.counts)
                yield losses.totals, counts

    def _without_gradient_exchange(self) -> AbstractContextManager[object]:
        return self.network.no_sync() if isinstance(self.network, DistributedDataParallel) else nullcontext()

    def _losses(self, prediction: Prediction, targets: Targets) -> Losses:
        own = self.model.own
        totals, counts = self.model.head.losses(prediction, targets, own, self.step / self.steps)
        for name, function in self.plugin_losses.items():
            total, count = plugin_loss(name, function(prediction, targets), targets, own)
            totals, counts = torch.cat([totals, total[None]]), torch.cat([counts, count[None]])
        return Losses(totals, counts)

    @torch.no_grad()
    def _counts(self, example: Prediction, targets: Targets) -> Tensor:
        """The counts of a micro-batch that has not run yet. They depend on no prediction's values, so any will do."""
        clips = len(targets.activities)
        stand_in = Prediction._make(
            None if each is None else each[:1].expand(clips, *each.shape[1:]) for each in example
        )
        return self._losses(stand_in, targets).counts


def plugin_losses(model: VideoModel) -> dict[str, Callable[[Prediction, Targets], Tensor]]:
    """The functions that `loss.extra` names, with their settings."""
    names = [name for kind, name in model.config.named_parts if kind == "loss"]
    for name in names:
        if name in ("epoch", "loss", *model.head.loss_weights) or name.startswith("val_"):
            raise UserError(f"The name {name} is taken by a column of the training log. Give the loss another name.")
    return {name: model.config.part("loss", name, "loss.extra") for name in names}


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
    return needs_recompute(model, clips, batch_size / config.train.accumulate, precision)
