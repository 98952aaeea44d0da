"""What the video transformers share: a patch embedding, a stack of blocks, and the conventions of InternVideo's files.

Axes: B clips, (T, H, W) the grid of N tokens, D width.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.errors import UserError
from road_aar.models.backbones.base import Backbone, Shape
from road_aar.models.weight_files import load_exactly, read_checkpoint

# Width, depth and heads.
SIZES = {"S": (384, 12, 6), "B": (768, 12, 12), "L": (1024, 24, 16)}


class VideoTransformer(Backbone):
    """The first stage embeds the patches, and each later one is a block."""

    mean = (0.485, 0.456, 0.406)
    std = (0.229, 0.224, 0.225)
    spare: tuple[str, ...]  # how the keys of a published file's classifier and decoders start

    def grid(self, shape: Shape) -> Shape:
        """Refuses a shape whose edges the patches would leave out."""
        frames, height, width = (size // step for size, step in zip(shape, self.stride, strict=True))
        if frames * self.stride[0] != shape[0]:
            raise UserError(f"This backbone takes frames in pairs, so a length of {shape[0]} cannot work.")
        if (height * self.stride[1], width * self.stride[2]) != shape[1:]:
            raise UserError(
                f"This backbone needs sides that are multiples of {self.stride[1]}, not {shape[1]}x{shape[2]}. "
                "Set input.size, for example to [224,672]."
            )
        return frames, height, width

    def assemble(self, embedding: nn.Module, blocks: Iterable[nn.Module], grid: Shape, width: int) -> None:
        """The blocks' tokens have `width` channels, and the neck maps them to `self.channels`."""
        self.stages = nn.Sequential(embedding, *blocks)
        self.neck = TokensToGrid(width, self.channels, grid)
        self.train_blocks = (len(self.stages) - 1) // 4

    def load_published(self, path: Path) -> None:
        tensors = {}
        for name, tensor in read_checkpoint(path).items():
            name = name.removeprefix("backbone.").removeprefix("encoder.")
            tensors[re.sub(r"(\.ls[12])\.weight$", r"\1.gamma", name)] = tensor
        load_exactly(self.stages, tensors, path, rename=_published_name, spare=self.spare)


def _published_name(name: str) -> str:
    stage, _, rest = name.partition(".")
    return rest if stage == "0" else f"blocks.{int(stage) - 1}.{rest}"


class Patches(nn.Module):
    """From video to tokens, (B, N, D), in the order time, row, column."""

    def __init__(self, width: int, patch: Shape) -> None:
        super().__init__()
        self.proj = nn.Conv3d(3, width, patch, patch)

    def forward(self, video: Tensor) -> Tensor:
        return self.proj(video).flatten(2).transpose(1, 2)


class TokensToGrid(nn.Module):
    """From (B, N, D), after any class token, to (B, channels, T, H, W).

    The published models leave their tokens unnormalised. The head starts with a ReLU, and the linear layer
    lets the model choose what that discards.
    """

    def __init__(self, width: int, channels: int, grid: Shape) -> None:
        super().__init__()
        self.grid = grid
        self.layers = nn.Sequential(nn.LayerNorm(width, eps=1e-6), nn.Linear(width, channels))

    def forward(self, tokens: Tensor) -> Tensor:
        frames, height, width = self.grid
        return self.layers(tokens[:, -frames * height * width :]).unflatten(1, self.grid).movedim(-1, 1)


def resize_positions(table: Tensor, source: Shape, grid: Shape) -> Tensor:
    """A position table, (N, D), for another grid: bicubic in space and linear in time, as the publishers resize."""
    planes = F.interpolate(table.unflatten(0, source).movedim(-1, 1), grid[1:], mode="bicubic")
    lines = F.interpolate(planes.flatten(2).permute(2, 1, 0), grid[0], mode="linear")
    return lines.permute(2, 0, 1).flatten(0, 1)
