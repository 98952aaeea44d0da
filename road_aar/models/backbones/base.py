"""The base class of all backbones, which defines what the rest of the model needs from one."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from torch import nn

from road_aar.errors import UserError

Shape = tuple[int, int, int]  # frames, height, width


class Backbone(nn.Module):
    """The base class of backbones, which map normalised video, (B, 3, T, H, W), to features, (B, channels, T', H', W').

    A subclass is built with random weights for one `Shape` of video, and raises `UserError` for a shape that cannot
    work. `stages` holds the layers that the published weights fill, and `neck` holds any layers that this project
    adds after them. The last `train_blocks` stages and the neck form the tail. The earlier stages form the trunk.
    """

    stages: nn.Sequential
    channels: int
    stride: Shape = (1, 32, 32)  # the frames, rows and columns of input per feature cell
    mean: tuple[float, ...] = (0.45, 0.45, 0.45)  # normalises RGB values that range from 0 to 1
    std: tuple[float, ...] = (0.225, 0.225, 0.225)
    train_blocks: int = 1

    def __init__(self) -> None:
        super().__init__()
        self.neck: nn.Module = nn.Identity()

    def blocks(self, stage: nn.Module) -> list[nn.Module]:
        """Split a stage into the blocks that it runs in order. Activation checkpointing recomputes one at a time."""
        return [stage]

    def consecutive_layers(self, module: nn.Module) -> Iterable[tuple[Any, Any]]:
        """Return the pairs of layers in `module` where the first layer's output goes only to the second.

        BatchNorm folding looks among these pairs for a convolution followed by a BatchNorm.
        """
        return pairwise(module) if isinstance(module, nn.Sequential) else ()

    def prepare_for_inference(self, part: nn.Module) -> None:
        """Optimise `part` for inference, in place. By default, do nothing.

        `part` is a copy of a piece of the model, whose BatchNorm is already folded and whose weights no longer
        change.
        """

    def published_weights(self) -> Path:
        """Return the path of the published pretrained weights, downloading them if they are not cached."""
        raise UserError("This backbone has no published weights. Set model.weights=random, or model.init=MODEL.")

    def load_published(self, path: Path) -> None:
        """Load pretrained weights into the stages from a file that has the publisher's key names."""
        raise UserError(
            f"This backbone has no published weights format, so it cannot load {path}. Give a saved road-aar model."
        )
