"""Action-slot in training."""

import math

import torch
from torch import Tensor

from road_aar.config.video import Config
from road_aar.models.activation_checkpointing import kept_bytes
from road_aar.models.batch_norm_folding import folded
from road_aar.models.losses import TERMS, action_slot_losses
from road_aar.models.video_model import ActionSlot
from road_aar.runtime import devices, distributed
from road_aar.training.learner import Learner
from road_aar.training.optimizers import build_optimisers
from road_aar.training.video.batches import Batch


class SharedTrunk:
    """A fixed trunk, which runs once for a batch, however many models ask."""

    def __init__(self, model: ActionSlot) -> None:
        self.network = folded(model.trunk, model.backbone)
        self.last: dict[int, Tensor] = {}

    def features(self, batch: Batch) -> Tensor:
        if batch.step not in self.last:
            self.last.clear()
            self.last[batch.step] = self.network.in_passes(batch.frames)
        return self.last[batch.step]


class SlotLearner(Learner):
    config: Config
    model: ActionSlot
    trunk: SharedTrunk | None = None

    @property
    def terms(self) -> dict[str, float]:
        return {term: getattr(self.config.loss, term) for term in TERMS}

    def prepare(self) -> dict[str, torch.optim.Optimizer]:
        self.model.set_recompute(self._needs_recompute())
        train, pretrained = self.config.train, self.config.model.weights != "random"
        return build_optimisers(
            self.model, train, self.model.backbone.stages, train.backbone_lr_scale, pretrained=pretrained
        )

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with devices.autocast(self.precision, self.device):
            prediction = self.network(batch.frames, self.trunk.features(batch) if self.trunk else None)
        return action_slot_losses(
            prediction,
            batch.targets,
            self.model.own,
            frames=self.config.input.frames,
            positive_weight=self.config.loss.positive_weight,
            enlarge=self.config.loss.enlarge_attention,
            auxiliary=self.config.loss.auxiliary,
            # The teachers fade, so that a student can pass them (Clark et al., https://arxiv.org/abs/1907.04829).
            teacher=self.config.loss.teacher * (1 - self.step / self.steps),
        )

    def _needs_recompute(self) -> bool:
        """Unless it is set, activation checkpointing is on when a batch would fill over half of the memory."""
        if self.config.train.checkpointing is not None:
            return self.config.train.checkpointing
        seen = self.config.input
        clip = torch.zeros(1, seen.frames, *seen.size, 3, dtype=torch.uint8, device=self.device)
        with devices.autocast(self.precision, self.device):
            needed = kept_bytes(self.model, clip) * math.ceil(self.order.size / distributed.count())
        return any(distributed.on_each(lambda: needed > devices.memory_bytes(self.device) / 2))
