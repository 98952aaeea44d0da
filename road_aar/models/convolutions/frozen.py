"""3-D convolutions for inference on a CPU, with time as the innermost axis after the channels.

The frames of one pixel then lie side by side, so a depthwise kernel finds its neighbours in the cache. Operations on
single values keep that order in memory, so only the first layer of a network has to rearrange its input.
"""

import torch
from torch import Tensor, nn

from road_aar.models.convolutions.tuned import TunedConv3d, is_traced


class FrozenConv3d(TunedConv3d):
    """For weights that no longer change. With `relu`, it also rectifies its output, which saves a pass over it."""

    def __init__(self, layer: nn.Conv3d, *, relu: bool) -> None:
        super().__init__(layer)
        self.relu = relu

    def forward(self, video: Tensor) -> Tensor:
        dtype = self.dtype_for(video)
        if not video.is_cpu or is_traced(video) or not _onednn_has(dtype):
            result = super().forward(video)
            return result.relu_() if self.relu else result
        rearranged, weight = (
            each.movedim(2, -1).to(dtype).contiguous(memory_format=torch.channels_last_3d)
            for each in (video, self.weight)
        )
        bias = None if self.bias is None else self.bias.to(dtype)
        padding, stride = ([*each[1:], each[0]] for each in (self.padding, self.stride))
        # The operation that torch's compiler uses for a convolution with its activation.
        return torch.ops.mkldnn._convolution_pointwise(
            rearranged, weight, bias, padding, stride, [1, 1, 1], self.groups, "relu" if self.relu else "none", [], ""
        ).movedim(-1, 2)


class ChannelsLast(nn.Module):
    """Restores the usual order in memory, after the last of some frozen convolutions."""

    def forward(self, video: Tensor) -> Tensor:
        return video.movedim(1, -1).contiguous().movedim(-1, 1)


def _onednn_has(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
