"""V-JEPA 2's encoder (Assran et al., https://arxiv.org/abs/2506.09985), built from the transformers library's layers.

That library places tokens on a square grid whatever the frame's shape, and rounds the rotary frequencies to the
activations' dtype. `_GridAttention` corrects both.

Axes: B clips, N tokens, D width.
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
from road_aar.runtime import devices
from road_aar.storage.files import user_path
from road_aar.storage.hub import hub_file

_VIT_L: dict[str, Any] = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "mlp_ratio": 4.0}
_WEIGHTS = "model.safetensors"


class VJEPA2(VideoTransformer):
    """V-JEPA 2's encoder as a backbone. It is frozen by default, which is how its authors use it.

    Args:
        checkpoint: `owner/name` on the Hugging Face Hub, or a local folder.
        architecture: the values of the checkpoint's config.json that differ from ViT-L's.
    """

    # This is the neck's output width. A wider neck would take most of the time of a step that reads cached features.
    channels = 256
    unused_prefixes = ("predictor.", "pooler.", "classifier.")

    def __init__(self, shape: Shape, *, checkpoint: str, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        # A saved model's config is not trusted: other keys could make transformers download and run a kernel.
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
        """Return the path of the checkpoint's weights file, in its local folder or downloaded from the Hub."""
        if user_path(self.checkpoint).is_dir():
            return checkpoint_file(self.checkpoint, _WEIGHTS)
        return hub_file(self.checkpoint, _WEIGHTS)

    def load_published(self, path: Path) -> None:
        """Load the encoder's weights from a transformers checkpoint, given as a file or as its folder.

        Checkpoints with a classifier prefix the encoder's keys with `vjepa2.`, and are accepted too.
        """
        tensors = read_checkpoint(path / _WEIGHTS if path.is_dir() else path)
        tensors = {name.removeprefix("vjepa2."): tensor for name, tensor in tensors.items()}
        load_exactly(self.stages, tensors, path, rename=_published_name, unused_prefixes=self.unused_prefixes)


def _published_name(name: str) -> str:
    """Translate a state dict key of `stages` to the key that a transformers V-JEPA 2 checkpoint uses."""
    stage, _, rest = name.partition(".")
    if stage == "0":
        return f"encoder.embeddings.patch_embeddings.{rest}"
    return f"encoder.{rest}" if rest.startswith("layernorm.") else f"encoder.layer.{int(stage) - 1}.{rest}"


class _Embedding(Patches):
    """V-JEPA 2's first stage: a patch embedding whose output is always float32."""

    def forward(self, video: Tensor) -> Tensor:
        """Turn video into tokens, (B, N, D). They are float32 even under autocast, since every block adds to them."""
        return super().forward(video).float()


class _GridAttention(VJEPA2RopeAttention):
    """V-JEPA 2's rotary attention, corrected to work on a grid of any shape and to compute its angles in float32."""

    def __init__(self, config: VJEPA2Config, grid: Shape) -> None:
        super().__init__(config, config.hidden_size, config.num_attention_heads)
        self.grid = grid

    def get_position_ids(self, x: Tensor, masks: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return three tensors of shape (N,): the time step, the row and the column of each token."""
        axes = torch.meshgrid(*(torch.arange(steps, device=x.device) for steps in self.grid), indexing="ij")
        return tuple(axis.flatten() for axis in axes)

    def apply_rotary_embeddings(self, qk: Tensor, pos_ids: tuple[Tensor, ...]) -> Tensor:
        """Apply the rotary position embedding to queries or keys in float32, and return them in their own dtype."""
        return super().apply_rotary_embeddings(qk.float(), pos_ids).to(qk.dtype)


class _Block(VJEPA2Layer):
    """A V-JEPA 2 transformer block that uses `_GridAttention`, and returns a tensor rather than a tuple."""

    def __init__(self, config: VJEPA2Config, grid: Shape) -> None:
        super().__init__(config, 0.0, config.hidden_size, config.num_attention_heads, config.mlp_ratio)
        self.attention = _GridAttention(config, grid)

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        """Apply the block to tokens, (B, N, D), and return the same shape."""
        return super().forward(tokens)[0]


class _LastBlock(_Block):
    """The encoder's last transformer block, followed by its final LayerNorm."""

    def __init__(self, config: VJEPA2Config, grid: Shape) -> None:
        super().__init__(config, grid)
        self.layernorm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        """Apply the block and the final LayerNorm to tokens, (B, N, D), and return the same shape.

        Under autocast, the result is cast to half precision, which halves the size of the feature cache.
        """
        tokens, device = self.layernorm(super().forward(tokens)), devices.autocast_device_type(tokens)
        return tokens.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else tokens
