"""V-JEPA 2's encoder (Assran et al., https://arxiv.org/abs/2506.09985), from transformers' layers.

transformers places tokens on a square grid whatever the frame's shape, and rounds the rotary frequencies to the
activations' type. `_GridAttention` corrects both. Axes: B clips, N tokens, D width.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.vjepa2.configuration_vjepa2 import VJEPA2Config
from transformers.models.vjepa2.modeling_vjepa2 import VJEPA2Layer, VJEPA2RopeAttention

from road_aar.config.hub_backbones import ARCHITECTURE_KEYS, checkpoint_file
from road_aar.models.backbones.base import Shape
from road_aar.models.backbones.video_transformer import Patches, VideoTransformer
from road_aar.models.weight_files import load_exactly, read_checkpoint
from road_aar.storage.files import user_path
from road_aar.storage.hub import hub_file

_VIT_L: dict[str, Any] = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "mlp_ratio": 4.0}
_WEIGHTS = "model.safetensors"


class VJEPA2(VideoTransformer):
    """Frozen by default, as its authors use it.

    Args:
        checkpoint: `owner/name` on the hub, or a folder.
        architecture: the values of the checkpoint's config.json that differ from ViT-L's.
    """

    channels = 256  # after the neck. A wider one would take most of a step that reads cached features
    spare = ("predictor.", "pooler.", "classifier.")

    def __init__(self, shape: Shape, *, checkpoint: str, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        # A saved model's config is not trusted: other keys could have transformers download and run a kernel.
        known = {key: value for key, value in architecture.items() if key in ARCHITECTURE_KEYS["vjepa2"]}
        config = VJEPA2Config(**_VIT_L | known)
        config._attn_implementation = "sdpa"
        assert isinstance(config.patch_size, int)
        width, self.stride = config.hidden_size, (config.tubelet_size, config.patch_size, config.patch_size)
        grid = self.grid(shape)
        blocks = [_Block(config, grid) for _ in range(config.num_hidden_layers - 1)]
        self.assemble(_Embedding(width, self.stride), [*blocks, _LastBlock(config, grid)], grid, width)
        self.train_blocks = 0

    def published_weights(self) -> Path:
        if user_path(self.checkpoint).is_dir():
            return checkpoint_file(self.checkpoint, _WEIGHTS)
        return hub_file(self.checkpoint, _WEIGHTS)

    def load_published(self, path: Path) -> None:
        """Checkpoints with a classifier put `vjepa2.` before the encoder's names."""
        tensors = read_checkpoint(path / _WEIGHTS if path.is_dir() else path)
        tensors = {name.removeprefix("vjepa2."): tensor for name, tensor in tensors.items()}
        load_exactly(self.stages, tensors, path, rename=_published_name, spare=self.spare)


def _published_name(name: str) -> str:
    stage, _, rest = name.partition(".")
    if stage == "0":
        return f"encoder.embeddings.patch_embeddings.{rest}"
    return f"encoder.{rest}" if rest.startswith("layernorm.") else f"encoder.layer.{int(stage) - 1}.{rest}"


class _Embedding(Patches):
    def forward(self, video: Tensor) -> Tensor:
        """The tokens are float32 in any precision, since every block adds to them."""
        return super().forward(video).float()


class _GridAttention(VJEPA2RopeAttention):
    """Rotary attention over a grid of any shape, with its angles in float32."""

    def __init__(self, config: VJEPA2Config, grid: Shape) -> None:
        super().__init__(config, config.hidden_size, config.num_attention_heads)
        self.grid = grid

    def get_position_ids(self, x: Tensor, masks: Tensor | None = None) -> tuple[Tensor, ...]:
        """The time step, row and column of each of the N tokens."""
        axes = torch.meshgrid(*(torch.arange(steps, device=x.device) for steps in self.grid), indexing="ij")
        return tuple(axis.flatten() for axis in axes)

    def apply_rotary_embeddings(self, qk: Tensor, pos_ids: tuple[Tensor, ...]) -> Tensor:
        return super().apply_rotary_embeddings(qk.float(), pos_ids).to(qk.dtype)


class _Block(VJEPA2Layer):
    def __init__(self, config: VJEPA2Config, grid: Shape) -> None:
        super().__init__(config, 0.0, config.hidden_size, config.num_attention_heads, config.mlp_ratio)
        self.attention = _GridAttention(config, grid)

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        """From (B, N, D) to the same."""
        return super().forward(tokens)[0]


class _LastBlock(_Block):
    """With the encoder's final norm. In mixed precision its tokens are rounded, which halves the feature cache."""

    def __init__(self, config: VJEPA2Config, grid: Shape) -> None:
        super().__init__(config, grid)
        self.layernorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        tokens, device = self.layernorm(super().forward(tokens)), "cuda" if tokens.is_cuda else "cpu"
        return tokens.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else tokens
