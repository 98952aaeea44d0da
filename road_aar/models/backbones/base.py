"""The contract between a backbone and the rest of the model."""

from abc import ABC, abstractmethod
from pathlib import Path

from torch import nn

from road_aar.errors import UserError

Shape = tuple[int, int, int]  # frames, height, width


class Backbone(nn.Module, ABC):
    """Stages that map normalised video, (B, 3, T, H, W), to features, (B, channels, T', H', W').

    The last `train_blocks` stages are the tail, which trains. Those before it are the trunk.
    """

    stages: nn.Sequential
    channels: int
    stride: Shape  # of the features, in frames and pixels
    mean: tuple[float, ...]
    std: tuple[float, ...]
    train_blocks: int

    @abstractmethod
    def __init__(self, shape: Shape) -> None:
        """Build with random weights for video of `shape`, or raise `UserError` if that shape cannot work."""
        super().__init__()

    def published_weights(self) -> Path:
        """The publisher's weights file, downloaded once."""
        raise UserError("This backbone has no published weights. Set model.weights=random, or model.init=MODEL.")

    def load_published(self, path: Path) -> None:
        """Load a file in the publisher's layout."""
        raise UserError(f"This backbone has no published layout to read {path} in. Use model.init=MODEL.")
