"""X3D (Feichtenhofer, https://arxiv.org/abs/2004.04730) from pytorchvideo, without its classifier."""

from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from road_aar.models.activation_checkpointing import Blocks
from road_aar.models.backbones.base import Backbone, Shape
from road_aar.models.backbones.pytorchvideo_import import SqueezeExcitation, create_x3d
from road_aar.models.backbones.x3d_inference import FrozenBlock
from road_aar.models.convolutions.frozen import ChannelsLast, FrozenConv3d
from road_aar.models.convolutions.tuned import use_tuned_convolutions
from road_aar.models.weight_files import load_exactly, read_checkpoint
from road_aar.storage.downloads import download_once

MODEL_ZOO = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics"
# The attribute paths of each convolution and its BatchNorm, by the name of the pytorchvideo class that holds them.
_CONV_NORM_PAIRS = {
    "ResNetBasicStem": [("conv.conv_xy", "norm")],
    "ResBlock": [("branch1_conv", "branch1_norm")],
    "BottleneckBlock": [("conv_a", "norm_a"), ("conv_b", "norm_b.0"), ("conv_c", "norm_c")],
}


class _Swish(nn.Module):
    """A replacement for pytorchvideo's Swish that uses torch's single native SiLU operation."""

    def forward(self, values: Tensor) -> Tensor:
        """Return the SiLU of `values`, computed in place unless they require a gradient."""
        return nn.functional.silu(values, inplace=not values.requires_grad)


class _Excitation(nn.Module):
    """A replacement for pytorchvideo's squeeze-and-excitation layer that pools in the channels-last layout.

    With the original pooling, the gradient changes its memory layout, which slows down BatchNorm's backward pass.
    """

    def __init__(self, original: SqueezeExcitation) -> None:
        super().__init__()
        self.block = original.block

    def forward(self, video: Tensor) -> Tensor:
        """Scale each channel of `video`, (B, C, T, H, W), by a gate computed from the clip's channel means."""
        return video * self.block(video.movedim(1, -1).mean((1, 2, 3))[..., None, None, None])


class X3D(Backbone):
    """X3D's stem and four residual stages as a backbone. `size` is `XS`, `S`, `M` or `L`."""

    channels = 192
    stride = (1, 32, 32)
    mean = (0.45, 0.45, 0.45)
    std = (0.225, 0.225, 0.225)
    train_blocks = 2

    def __init__(self, shape: Shape, *, size: str) -> None:
        super().__init__()
        self.file_name = f"X3D_{size}.pyth"
        relu = partial(nn.ReLU, inplace=True)
        network = create_x3d(depth_factor=5.0 if size == "L" else 2.2, activation=relu, inner_act=_Swish)
        self.stages = nn.Sequential(*network.blocks[:-1])
        use_tuned_convolutions(self.stages)
        for name, module in list(self.stages.named_modules()):
            if isinstance(module, SqueezeExcitation):
                self.stages.set_submodule(name, _Excitation(module))

    def blocks(self, stage: nn.Module) -> list[nn.Module]:
        """Return a stage's residual blocks. The stem has none, and is returned as a single block."""
        return list(getattr(stage, "res_blocks", [stage]))

    def consecutive_layers(self, module: nn.Module) -> Iterable[tuple[Any, Any]]:
        """Return the pairs of layers in `module` that run back to back, such as a convolution and its BatchNorm."""
        pairs = [attrgetter(*names)(module) for names in _CONV_NORM_PAIRS.get(type(module).__name__, [])]
        return [*pairs, *super().consecutive_layers(module)]

    def prepare_for_inference(self, part: nn.Module) -> None:
        """Replace the residual blocks and the stem's convolution in `part` with fused, inference-only versions.

        Those use another memory order, so a layer that restores the usual one is appended to each `Blocks` sequence.
        """
        layer: Any
        for name, layer in list(part.named_modules()):
            if type(layer).__name__ == "ResBlock":
                part.set_submodule(name, FrozenBlock(layer))
            elif type(layer).__name__ == "ResNetBasicStem":
                layer.conv.conv_xy, layer.activation = FrozenConv3d(layer.conv.conv_xy, "relu"), None
            elif isinstance(layer, Blocks):
                layer.append(ChannelsLast())

    def published_weights(self) -> Path:
        """Return the path of pytorchvideo's Kinetics weights, downloading them if they are not cached."""
        # pytorchvideo caches the file at this same path, so an existing download is reused.
        path = Path(torch.hub.get_dir()) / "checkpoints" / self.file_name
        advice = f"Fetch it on another machine, and put it at {path} or pass model.weights=FILE."
        return download_once(f"{MODEL_ZOO}/{self.file_name}", path, advice=advice)

    def load_published(self, path: Path) -> None:
        """Load a pytorchvideo X3D checkpoint into the stages, ignoring its classifier."""
        load_exactly(
            self.stages, read_checkpoint(path), path, rename="blocks.{}".format, unused_prefixes=("blocks.5.",)
        )
