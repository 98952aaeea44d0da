"""X3D's residual block for inference, with fewer passes over its activations than pytorchvideo's."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.models.convolutions.frozen import FrozenConv3d

_VECTOR_WIDTH = 8  # kernels are fastest when the channels are a multiple of this


class FrozenBlock(nn.Module):
    """An inference-only version of a pytorchvideo `ResBlock` whose BatchNorm has been folded.

    It fuses activations into the convolutions, and pads the inner channels with zeros to a multiple of the vector
    width.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        branch, extra_channels = block.branch2, -block.branch2.conv_b.groups % _VECTOR_WIDTH
        self.shortcut = FrozenConv3d(block.branch1_conv) if block.branch1_conv else nn.Identity()
        self.excitation = getattr(branch.norm_b[1], "block", None)
        if self.excitation:
            _pad_channels(self.excitation[0], inputs=extra_channels)
            _pad_channels(self.excitation[2], outputs=extra_channels)
        self.expand = FrozenConv3d(_pad_channels(branch.conv_a, outputs=extra_channels), "relu")
        self.depthwise = FrozenConv3d(
            _pad_channels(branch.conv_b, outputs=extra_channels), "none" if self.excitation else "swish"
        )
        self.project = FrozenConv3d(_pad_channels(branch.conv_c, inputs=extra_channels), "relu")

    def forward(self, video: Tensor) -> Tensor:
        """Apply the residual block to `video`, (B, C, T, H, W), and return (B, C', T, H', W')."""
        inner = self.depthwise(self.expand(video))
        if self.excitation:
            # The mean is taken one axis at a time, with channels last. In another order it takes ten times as long.
            gate = self.excitation(inner.movedim(1, -1).mean(1).mean(2).mean(1)[..., None, None, None])
            inner = F.silu(inner.mul_(gate), inplace=True)
        return self.project(inner, self.shortcut(video))


def _pad_channels(layer: Any, *, inputs: int = 0, outputs: int = 0) -> nn.Conv3d:
    """Add `inputs` input channels and `outputs` output channels with zero weights to `layer`, in place, and return it.

    For a depthwise layer, pass only `outputs`: it gains the same number of input channels.
    """
    if inputs or outputs:
        layer.weight = nn.Parameter(F.pad(layer.weight, (0, 0) * 3 + (0, inputs, 0, outputs)), requires_grad=False)
        layer.bias = nn.Parameter(F.pad(layer.bias, (0, outputs)), requires_grad=False)
        layer.groups += outputs if layer.groups > 1 else 0
        layer.out_channels, layer.in_channels = len(layer.weight), layer.weight.shape[1] * layer.groups
    return layer
