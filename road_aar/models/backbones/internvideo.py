"""InternVideo's masked-video ViT (Wang et al., https://arxiv.org/abs/2212.03191), which the paper cites."""

import math
from pathlib import Path

import torch
from timm.models.beit import Block
from torch import Tensor, nn

from road_aar.models.backbones.base import Shape
from road_aar.models.backbones.video_transformer import SIZES, Patches, VideoTransformer, resize_positions
from road_aar.storage.hub import hub_file

_PRETRAINED_GRID = (8, 14, 14)


class InternVideo(VideoTransformer):
    """InternVideo's masked-video ViT as a backbone. `size` is `B` or `L`."""

    stride = (2, 16, 16)
    unused_prefixes = ("fc_norm.", "norm.", "head.", "decoder.", "encoder_to_decoder.", "mask_token")

    def __init__(self, shape: Shape, *, size: str) -> None:
        super().__init__()
        self.size = size
        self.channels, depth, heads = SIZES[size]
        grid = self.grid(shape)
        blocks = (Block(self.channels, heads, qkv_bias=True) for _ in range(depth))
        self.assemble(_Embedding(self.channels, self.stride, grid), blocks, grid, self.channels)

    def published_weights(self) -> Path:
        """Return the path of the weights fine-tuned on Kinetics-400, downloading them if they are not cached."""
        name = f"internvideomae_classification/vit_{self.size.lower()}_hybrid_pt_800e_k400_ft.pth"
        return hub_file("OpenGVLab/InternVideo1.0", name)


class _Embedding(nn.Module):
    """InternVideo's first stage: a patch embedding plus a fixed sinusoidal position embedding."""

    positions: Tensor

    def __init__(self, width: int, patch: Shape, grid: Shape) -> None:
        super().__init__()
        self.patch_embed = Patches(width, patch)
        # The sinusoids are functions of a token's flat index in the pretrained grid. For any other grid, that table is
        # interpolated rather than recomputed.
        index = torch.arange(math.prod(_PRETRAINED_GRID), dtype=torch.float64)
        angles = index[:, None] / 10000 ** (torch.arange(0, width, 2, dtype=torch.float64) / width)
        table = torch.stack([angles.sin(), angles.cos()], -1).flatten(1).float()
        self.register_buffer("positions", resize_positions(table, _PRETRAINED_GRID, grid), persistent=False)

    def forward(self, video: Tensor) -> Tensor:
        """Turn video, (B, 3, T, H, W), into tokens, (B, N, D), with their position embeddings added."""
        return self.patch_embed(video) + self.positions
