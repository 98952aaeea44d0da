"""The contract between a head and the rest of the product. B is clips, and K the label space's outputs."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from road_aar.augment.targets import Targets
from road_aar.config.video import Config


class Prediction(NamedTuple):
    activities: Tensor  # (B, K) float32 logits
    ego: Tensor | None = None  # (B, ego classes) logits
    attention: Tensor | None = None  # (B, K or more, T, H, W): where each class looks, if the head can tell
    tracks: Tensor | None = None  # (B, sets of tracks, tracks, K) log probabilities that a track does a class


class Losses(NamedTuple):
    """Each term is a total over a count. They are kept apart so that processes can add theirs up."""

    totals: Tensor  # (terms,)
    counts: Tensor  # (terms,)


class Head(nn.Module):
    """Turns features into a `Prediction`, and owns the losses that train it.

    The features are whatever the backbone gives, with `channels` on axis 1. Training and inference pass them on
    without looking at them, so they may be a grid of pixels or a set of tracks.
    """

    # The keys of the config's `head` section that decide which weights the head has.
    ARCHITECTURE: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def forward(self, features: Tensor) -> Prediction: ...

    @property
    @abstractmethod
    def loss_weights(self) -> dict[str, float]:
        """The name and weight of each term of `losses`, in order."""

    @abstractmethod
    def losses(self, prediction: Prediction, targets: Targets, columns: Tensor, progress: float) -> Losses:
        """The unweighted terms, for the classes in `columns`. `progress` runs from 0 to 1 over the training."""

    @abstractmethod
    def row_names(self) -> dict[str, list[str]]:
        """For each tensor of the state dict whose rows depend on the label space, a name for each row.

        Fine-tuning on another label space copies the rows whose names both heads have.
        """
