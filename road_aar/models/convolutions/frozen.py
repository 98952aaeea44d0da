"""3-D convolutions for inference on a CPU, with time as the innermost axis after the channels.

The frames of one pixel then lie side by side, so a depthwise kernel finds its neighbours in the cache. Operations on
single values keep that order in memory, so only the first layer of a network has to rearrange its input.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from road_aar.models.convolutions.tuned import TunedConv3d, is_traced

_ACTIVATIONS = {"none": nn.Identity(), "relu": nn.ReLU(inplace=True), "swish": nn.SiLU(inplace=True)}  # oneDNN's names


class FrozenConv3d(TunedConv3d):
    """For weights that no longer change. It also applies an activation, which saves a pass over its output."""

    def __init__(self, layer: nn.Conv3d, activation: Literal["none", "relu", "swish"] = "none") -> None:
        super().__init__(layer)
        self.activation = activation

    def forward(self, video: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """`shortcut` is added to the result before the activation."""
        dtype = self.dtype_for(video)
        can_fuse = shortcut is None or self.activation == "relu"
        if not video.is_cpu or is_traced(video) or not _onednn_has(dtype) or not can_fuse:
            result = super().forward(video)
            return _ACTIVATIONS[self.activation](result if shortcut is None else result.add_(shortcut))

        def rearranged(values: Tensor) -> Tensor:
            return values.movedim(2, -1).to(dtype).contiguous(memory_format=torch.channels_last_3d)

        bias = None if self.bias is None else self.bias.to(dtype)
        padding, stride = ([*each[1:], each[0]] for each in (self.padding, self.stride))
        layer = (rearranged(self.weight), bias, padding, stride, [1, 1, 1], self.groups)
        # The operations that torch's compiler uses for a convolution with its activation.
        fused = torch.ops.mkldnn._convolution_pointwise
        if shortcut is None:
            result = fused(rearranged(video), *layer, self.activation, [], "")
        else:
            result = fused.binary(rearranged(video), rearranged(shortcut), *layer, "add", 1, self.activation, [], "")
        return result.movedim(-1, 2)


class ChannelsLast(nn.Module):
    """Restores the usual order in memory, after the last of some frozen convolutions."""

    def forward(self, video: Tensor) -> Tensor:
        return video.movedim(1, -1).contiguous().movedim(-1, 1)


def _onednn_has(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
