"""3-D convolutions for inference on a CPU, which keep activations in the memory order (B, H, W, T, C).

The frames of one pixel then lie side by side, so a depthwise kernel finds its neighbours in the cache. Element-wise
operations preserve that order, so only the first layer of a network has to rearrange its input.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from road_aar.models.convolutions.tuned import TunedConv3d, is_traced

# The keys are oneDNN's names for the activations.
_ACTIVATIONS = {"none": nn.Identity(), "relu": nn.ReLU(inplace=True), "swish": nn.SiLU(inplace=True)}


class FrozenConv3d(TunedConv3d):
    """An inference-only `Conv3d` with a built-in activation. On a CPU, fusing the two saves a pass over the output."""

    def __init__(self, layer: nn.Conv3d, activation: Literal["none", "relu", "swish"] = "none") -> None:
        super().__init__(layer)
        self.activation = activation

    def forward(self, video: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """Convolve `video`, (B, C, T, H, W), add `shortcut` if it is given, and return the activation of the sum."""
        dtype = self.dtype_for(video)
        can_fuse = shortcut is None or self.activation == "relu"
        if not video.is_cpu or is_traced(video) or not _onednn_supports(dtype) or not can_fuse:
            result = super().forward(video)
            return _ACTIVATIONS[self.activation](result if shortcut is None else result.add_(shortcut))

        def with_time_last(values: Tensor) -> Tensor:
            """Return (B, C, T, H, W) as (B, C, H, W, T), in the compute dtype and channels-last in memory."""
            return values.movedim(2, -1).to(dtype).contiguous(memory_format=torch.channels_last_3d)

        bias = None if self.bias is None else self.bias.to(dtype)
        padding, stride = ([*each[1:], each[0]] for each in (self.padding, self.stride))
        arguments = (with_time_last(self.weight), bias, padding, stride, [1, 1, 1], self.groups)
        # torch's compiler uses this same operator to fuse a convolution with its activation.
        fused = torch.ops.mkldnn._convolution_pointwise
        if shortcut is None:
            result = fused(with_time_last(video), *arguments, self.activation, [], "")
        else:
            result = fused.binary(
                with_time_last(video), with_time_last(shortcut), *arguments, "add", 1, self.activation, [], ""
            )
        return result.movedim(-1, 2)


class ChannelsLast(nn.Module):
    """A layer that restores the usual channels-last memory order after a sequence of `FrozenConv3d` layers."""

    def forward(self, video: Tensor) -> Tensor:
        """Return `video`, (B, C, T, H, W), with the same shape and values, in the memory order (B, T, H, W, C)."""
        return video.movedim(1, -1).contiguous().movedim(-1, 1)


def _onednn_supports(dtype: torch.dtype) -> bool:
    """Return whether oneDNN's fused convolutions can run in `dtype` on this CPU."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
