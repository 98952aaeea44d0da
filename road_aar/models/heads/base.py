"""The base class of all heads, and the prediction that they return.

Axes: B clips, K the label space's outputs.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from road_aar.augment.targets import Targets
from road_aar.config.video import Config
from road_aar.labels.factors import factor_groups
from road_aar.models.losses import Losses, activity_loss


class Prediction(NamedTuple):
    """A head's output for a batch of clips. Only the activity logits are required."""

    activities: Tensor  # (B, K) float32 logits
    ego: Tensor | None = None  # (B, ego classes) logits
    attention: Tensor | None = None  # (B, K or more, T, H, W): each class's attention map, from 0 to 1, if there is one
    tracks: Tensor | None = None  # (B, sets of tracks, tracks, K) log probabilities of each class for each track


class Head(nn.Module):
    """The base class of heads, which turn backbone features into a `Prediction` and define their own losses.

    The features are whatever the backbone returns, with `channels` on axis 1. Training and inference pass them on
    without inspecting them, so they may be a grid of pixels or a set of tracks. A subclass only has to define
    `forward`.
    """

    # The keys of the config's `head` section that decide which weights the head has.
    ARCHITECTURE: ClassVar[tuple[str, ...]] = ()
    groups: Tensor | None  # (groups, K) bool: which classes belong to each auxiliary target

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__()
        self.config = config
        groups = torch.tensor(factor_groups(config.labels)) if config.labels.has_factors else None
        self.register_buffer("groups", groups, persistent=False)

    @abstractmethod
    def forward(self, features: Tensor) -> Prediction:
        """Return the prediction for a batch of backbone features, (B, channels, ...)."""

    @property
    def loss_weights(self) -> dict[str, float]:
        """Return the weight of each loss term by name, in the order in which `losses` returns the terms."""
        return {"activity": self.config.loss.activity}

    def losses(self, prediction: Prediction, targets: Targets, columns: Tensor, progress: float) -> Losses:
        """Return the totals and counts of the unweighted loss terms. By default, the only term is the activity loss.

        `columns` holds the indices of the classes to supervise, and `progress` runs from 0 to 1 over the training.
        The counts may depend on the targets and on shapes, but not on the prediction's values, because
        `train.accumulate` needs the whole batch's counts before its micro-batches have run.
        """
        total, count = activity_loss(prediction.activities.float(), targets, columns, **self.activity_options(progress))
        return Losses(total[None], count[None])

    def activity_options(self, progress: float) -> dict[str, Any]:
        """Return the keyword arguments for `activity_loss`, from the config, at a training `progress` from 0 to 1."""
        settings = self.config.loss
        return {
            "positive_weight": settings.positive_weight,
            "auxiliary": settings.auxiliary,
            "groups": self.groups,
            # The teachers' share decays to 0, so that the student can surpass them (Clark et al.,
            # https://arxiv.org/abs/1907.04829).
            "teacher": settings.teacher * (1 - progress),
        }

    def row_names(self) -> dict[str, list[str]]:
        """Return a name for each row of every tensor whose rows depend on the label space, by state dict key.

        Fine-tuning on another label space copies the rows whose names occur in both heads. A tensor that is not
        listed is copied whole if its shape is the same, and otherwise keeps its random initialisation.
        """
        return {}
