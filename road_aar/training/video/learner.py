"""The learner for video models: their loss terms, micro-batches and shared trunk."""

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
from road_aar.models.batch_norm_folding import fold_batch_norm
from road_aar.models.heads.base import Prediction
from road_aar.models.losses import Losses, plugin_loss
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, distributed
from road_aar.training.learner import Learner
from road_aar.training.optimizers import build_optimizers
from road_aar.training.video.batches import Batch


class SharedTrunk:
    """A fixed trunk that several models share. It runs once for each batch, however many of them ask for features."""

    def __init__(self, model: VideoModel) -> None:
        self.network = fold_batch_norm(model.trunk, model.backbone)
        self.last: dict[int, Tensor] = {}

    def features(self, batch: Batch) -> Tensor:
        """Return the trunk's features for the batch's frames, without gradients. The latest step's result is reused."""
        if batch.step not in self.last:
            assert batch.frames is not None
            self.last.clear()
            self.last[batch.step] = self.network.forward_in_chunks(batch.frames)
        return self.last[batch.step]


class VideoLearner(Learner):
    """A video model in training. If `trunk` is set, that shared trunk computes the features in place of its own."""

    config: Config
    model: VideoModel
    trunk: SharedTrunk | None = None

    @property
    def loss_weights(self) -> dict[str, float]:
        """Return the weight of each loss term by name: first the head's terms, and then those of `loss.extra`."""
        return self.model.head.loss_weights | {name: self.config.loss.extra[name] for name in self.plugin_losses}

    @cached_property
    def plugin_losses(self) -> dict[str, Callable[[Prediction, Targets], Tensor]]:
        """Return the plug-in loss functions that `loss.extra` names, by name."""
        return plugin_losses(self.model)

    def create_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Turn activation checkpointing on or off, and return the model's optimisers by name."""
        self.model.set_recompute(wants_recompute(self.model, self.order.size, self.precision, self.device))
        train, pretrained = self.config.train, self.config.model.weights != "random"
        return build_optimizers(
            self.model, train, self.model.backbone.stages, train.backbone_lr_scale, pretrained=pretrained
        )

    def losses(self, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        """Split `batch` into up to `train.accumulate` micro-batches, and yield `(totals, counts)` for each.

        Both have shape (terms,). `totals` is each loss term summed over the micro-batch, and `counts` is the number
        of values that each term has in all of `batch`.
        """
        if self.trunk and batch.features is None:
            with devices.autocast(self.precision, self.device):
                batch = batch._replace(features=self.trunk.features(batch))
        # Every rank must take the same number of passes, and none may be empty.
        max_micro_batches = min(self.order.size // distributed.count(), len(batch.targets.activities))
        micro_batches, counts = batch.split(min(self.config.train.accumulate, max_micro_batches)), None
        for micro_batch in micro_batches:
            # Gradients are exchanged between ranks once, after the last micro-batch.
            with self._without_gradient_exchange() if micro_batch is not micro_batches[-1] else nullcontext():
                with devices.autocast(self.precision, self.device):
                    prediction = self.network(micro_batch.frames, micro_batch.features)
                losses = self._losses(prediction, micro_batch.targets)
                if counts is None:
                    counts = sum(
                        (self._counts(prediction, later.targets) for later in micro_batches[1:]), losses.counts
                    )
                yield losses.totals, counts

    def _without_gradient_exchange(self) -> AbstractContextManager[object]:
        """Return a context manager in which DistributedDataParallel does not all-reduce gradients, if it is in use."""
        return self.network.no_sync() if isinstance(self.network, DistributedDataParallel) else nullcontext()

    def _losses(self, prediction: Prediction, targets: Targets) -> Losses:
        """Return each loss term's total and count for one micro-batch: the head's terms, then the plug-ins'."""
        class_columns = self.model.class_columns
        totals, counts = self.model.head.losses(prediction, targets, class_columns, self.step / self.steps)
        for name, function in self.plugin_losses.items():
            total, count = plugin_loss(name, function(prediction, targets), targets, class_columns)
            totals, counts = torch.cat([totals, total[None]]), torch.cat([counts, count[None]])
        return Losses(totals, counts)

    @torch.no_grad()
    def _counts(self, example: Prediction, targets: Targets) -> Tensor:
        """Return the number of values in each loss term for a micro-batch whose forward pass has not run yet.

        The counts do not depend on a prediction's values, so `example`, from another micro-batch, stands in for it.
        """
        clips = len(targets.activities)
        stand_in = Prediction._make(
            None if each is None else each[:1].expand(clips, *each.shape[1:]) for each in example
        )
        return self._losses(stand_in, targets).counts


def plugin_losses(model: VideoModel) -> dict[str, Callable[[Prediction, Targets], Tensor]]:
    """Return the plug-in loss functions that `loss.extra` names, with their settings applied, by name.

    Raises a `UserError` if a name clashes with a column of the training log.
    """
    names = [name for kind, name in model.config.named_parts if kind == "loss"]
    for name in names:
        if name in ("epoch", "loss", *model.head.loss_weights) or name.startswith("val_"):
            raise UserError(f"The name {name} is taken by a column of the training log. Give the loss another name.")
    return {name: model.config.part("loss", name, "loss.extra") for name in names}


def wants_recompute(model: VideoModel, batch_size: float, precision: str, device: torch.device) -> bool:
    """Return whether to train `model` with activation checkpointing.

    `train.checkpointing` decides if it is set. Otherwise the answer is yes if a micro-batch would fill over half of
    the device's memory.
    """
    config, input_config = model.config, model.config.input
    if config.train.checkpointing is not None:
        return config.train.checkpointing
    if config.trunk_is_fixed and len(model.tail) == 1:
        return False  # only the neck would be recomputed, which is not worth a pass through the trunk to measure
    # A single very small clip may leave BatchNorm only one value per channel, which it refuses, so two are measured.
    count = 2 if math.prod(input_config.shape[1:]) <= 128**2 else 1
    clips = torch.zeros(count, input_config.frames, *input_config.size, 3, dtype=torch.uint8, device=device)
    return needs_recompute(model, clips, batch_size / config.train.accumulate, precision)
