"""InternVideo2's distilled single-modality models (Wang et al., https://arxiv.org/abs/2403.15377).

Axes: B clips, N tokens, D width.
"""

import math
from pathlib import Path

import torch
from timm.layers import RmsNormFp32
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.models.backbones.base import Shape
from road_aar.models.backbones.video_transformer import SIZES, Patches, VideoTransformer, resize_positions
from road_aar.storage.hub import hub_file

_PRETRAINED_GRID = (8, 16, 16)


class InternVideo2(VideoTransformer):
    """A distilled InternVideo2 ViT as a backbone. `size` is `S`, `B` or `L`."""

    stride = (1, 14, 14)
    unused_prefixes = ("clip_projector.", "fc_norm.", "head.", "clip_pos_embed", "clip_decoder.", "final_clip_decoder.")

    def __init__(self, shape: Shape, *, size: str) -> None:
        super().__init__()
        self.size = size
        self.channels, depth, heads = SIZES[size]
        grid = self.grid(shape)
        blocks = (
            Block(self.channels, heads, init_values=1e-5, norm_layer=RmsNormFp32, attn_layer=_Attention)
            for _ in range(depth)
        )
        self.assemble(_Embedding(self.channels, self.stride, grid), blocks, grid, self.channels)

    def published_weights(self) -> Path:
        """Return the path of the weights fine-tuned on Kinetics-400, downloading them if they are not cached."""
        name = f"stage1/{self.size}14/{self.size}14_ft_k710_ft_k400_f8/pytorch_model.bin"
        return hub_file("OpenGVLab/InternVideo2_distillation_models", name)


class _Embedding(nn.Module):
    """InternVideo2's first stage: a patch embedding, a class token and a learned position embedding.

    The position table keeps its published size and is resized in each forward pass, so that a model can be
    fine-tuned at any other input size.
    """

    def __init__(self, width: int, patch: Shape, grid: Shape) -> None:
        super().__init__()
        self.grid = grid
        self.patch_embed = Patches(width, patch)
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, 1 + math.prod(_PRETRAINED_GRID), width))

    def forward(self, video: Tensor) -> Tensor:
        """Turn video, (B, 3, T, H, W), into tokens, (B, 1 + N, D), with the class token first."""
        tokens = self.patch_embed(video) + resize_positions(self.pos_embed[0, 1:], _PRETRAINED_GRID, self.grid)
        return torch.cat([(self.cls_token + self.pos_embed[:, :1]).expand(tokens.shape[0], -1, -1), tokens], 1)


class _Attention(nn.Module):
    """Self-attention that normalises queries and keys over the whole width. timm's layers normalise each head."""

    def __init__(self, dim: int, num_heads: int, **unused: object) -> None:
        super().__init__()
        self.heads = num_heads
        self.qkv = nn.Linear(dim, 3 * dim, bias=False)
        self.q_norm, self.k_norm = RmsNormFp32(dim), RmsNormFp32(dim)
        self.proj = nn.Linear(dim, dim)

    def forward(self, tokens: Tensor, **unused: object) -> Tensor:
        """Apply multi-head self-attention to tokens, (B, N, D), and return the same shape."""
        query, key, value = self.qkv(tokens).chunk(3, -1)
        parts = (self.q_norm(query), self.k_norm(key), value)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.proj(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2))
