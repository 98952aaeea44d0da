"""The parts that all video transformers share: the patch embedding, the stage layout, the neck and weight loading.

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

# Each model size's width, number of blocks and number of attention heads.
SIZES = {"S": (384, 12, 6), "B": (768, 12, 12), "L": (1024, 24, 16)}


class VideoTransformer(Backbone):
    """The base class of video transformers. The first stage embeds the patches, and each later stage is one block."""

    mean = (0.485, 0.456, 0.406)
    std = (0.229, 0.224, 0.225)
    unused_prefixes: tuple[str, ...]  # key prefixes to ignore in a published checkpoint, such as its classifier's

    def grid(self, shape: Shape) -> Shape:
        """Return the size of the token grid, (T, H, W), for videos of `shape`.

        Raises `UserError` if `shape` is not a multiple of the patch size, since the patches would leave out its
        edges.
        """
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
        """Set `stages`, `neck` and `train_blocks` from a patch embedding and the transformer's blocks.

        The blocks' tokens have `width` channels, and the neck maps them to `self.channels`. The last quarter of the
        blocks is trained by default.
        """
        self.stages = nn.Sequential(embedding, *blocks)
        self.neck = TokensToGrid(width, self.channels, grid)
        self.train_blocks = (len(self.stages) - 1) // 4

    def load_published(self, path: Path) -> None:
        """Load a checkpoint with InternVideo's or InternVideo2's key names into the stages."""
        tensors = {}
        for name, tensor in read_checkpoint(path).items():
            name = name.removeprefix("backbone.").removeprefix("encoder.")
            tensors[re.sub(r"(\.ls[12])\.weight$", r"\1.gamma", name)] = tensor
        load_exactly(self.stages, tensors, path, rename=_published_name, unused_prefixes=self.unused_prefixes)


def _published_name(name: str) -> str:
    """Translate a state dict key of `stages` to the key that InternVideo's checkpoints use."""
    stage, _, rest = name.partition(".")
    return rest if stage == "0" else f"blocks.{int(stage) - 1}.{rest}"


class Patches(nn.Module):
    """A patch embedding, which projects each non-overlapping 3-D patch of a video to one token."""

    def __init__(self, width: int, patch: Shape) -> None:
        super().__init__()
        self.proj = nn.Conv3d(3, width, patch, patch)

    def forward(self, video: Tensor) -> Tensor:
        """Turn video, (B, 3, frames, height, width), into tokens, (B, N, D), ordered by time, then row, then column."""
        return self.proj(video).flatten(2).transpose(1, 2)


class TokensToGrid(nn.Module):
    """The neck of a video transformer, which normalises and projects the tokens and arranges them on their grid.

    The published models leave their tokens unnormalised. The slot head starts with a ReLU, and the linear layer lets
    the model choose what that ReLU discards.
    """

    def __init__(self, width: int, channels: int, grid: Shape) -> None:
        super().__init__()
        self.grid = grid
        self.layers = nn.Sequential(nn.LayerNorm(width, eps=1e-6), nn.Linear(width, channels))

    def forward(self, tokens: Tensor) -> Tensor:
        """Turn tokens, (B, N, D), into features, (B, channels, T, H, W). A leading class token is dropped."""
        frames, height, width = self.grid
        return self.layers(tokens[:, -frames * height * width :]).unflatten(1, self.grid).movedim(-1, 1)


def resize_positions(table: Tensor, source: Shape, grid: Shape) -> Tensor:
    """Resize a position embedding, (N, D), from the `source` grid to `grid`, and return it with one row per token.

    The interpolation is bicubic in space and linear in time, as in the publishers' code.
    """
    planes = F.interpolate(table.unflatten(0, source).movedim(-1, 1), grid[1:], mode="bicubic")
    lines = F.interpolate(planes.flatten(2).permute(2, 1, 0), grid[0], mode="linear")
    return lines.permute(2, 0, 1).flatten(0, 1)
