"""X3D's residual block for inference, with fewer passes over its activations than pytorchvideo's."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.models.convolutions.frozen import FrozenConv3d

_VECTOR = 8  # kernels are fastest when the channels are a multiple of this


class FrozenBlock(nn.Module):
    """From a `ResBlock` whose BatchNorm is folded. Its inner channels are filled up with zeros to whole vectors."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        branch, spare = block.branch2, -block.branch2.conv_b.groups % _VECTOR
        self.shortcut = FrozenConv3d(block.branch1_conv) if block.branch1_conv else nn.Identity()
        self.excitation = getattr(branch.norm_b[1], "block", None)
        if self.excitation:
            _widen(self.excitation[0], inputs=spare)
            _widen(self.excitation[2], outputs=spare)
        self.expand = FrozenConv3d(_widen(branch.conv_a, outputs=spare), "relu")
        self.depthwise = FrozenConv3d(_widen(branch.conv_b, outputs=spare), "none" if self.excitation else "swish")
        self.project = FrozenConv3d(_widen(branch.conv_c, inputs=spare), "relu")

    def forward(self, video: Tensor) -> Tensor:
        inner = self.depthwise(self.expand(video))
        if self.excitation:
            # One axis at a time, with channels last: in another order, the mean takes ten times as long.
            gate = self.excitation(inner.movedim(1, -1).mean(1).mean(2).mean(1)[..., None, None, None])
            inner = F.silu(inner.mul_(gate), inplace=True)
        return self.project(inner, self.shortcut(video))


def _widen(layer: Any, *, inputs: int = 0, outputs: int = 0) -> nn.Conv3d:
    """Adds channels with weights of zero. A depthwise layer gains as many inputs as outputs."""
    if inputs or outputs:
        layer.weight = nn.Parameter(F.pad(layer.weight, (0, 0) * 3 + (0, inputs, 0, outputs)), requires_grad=False)
        layer.bias = nn.Parameter(F.pad(layer.bias, (0, outputs)), requires_grad=False)
        layer.groups += outputs if layer.groups > 1 else 0
        layer.out_channels, layer.in_channels = len(layer.weight), layer.weight.shape[1] * layer.groups
    return layer
