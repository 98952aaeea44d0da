"""Equivalent implementations ("kernels") of a 3-D convolution.

Each takes and returns (B, C, T, H, W), with channels last in memory. The functions' names are stored in the timing
cache and in training states.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.models.backbones.layers import as_images, as_video
from road_aar.models.convolutions.depthwise_cpu import DepthwiseByFrames

type Kernel = Callable[[nn.Conv3d, Tensor, Tensor], Tensor]  # takes the layer, its input and its weight


def kernels_for(layer: nn.Conv3d, device: torch.device, *, learning: bool) -> list[Kernel]:
    """Return the implementations that could be the fastest for `layer` on `device`, with the best guess first.

    The layer must preserve the number of frames. `learning` says whether a backward pass will follow.
    """
    frames, *space = layer.kernel_size
    if frames == 1 and space == [1, 1] and layer.groups == 1:
        return [as_volume, as_matrix_product, frame_by_frame]
    if frames == 1:
        return [frame_by_frame, as_volume] if device.type == "cuda" else [frame_by_frame]
    if space == [1, 1] and layer.stride == (1, 1, 1):
        return [frames_as_rows, as_volume, channels_first] if device.type == "cuda" else [frames_as_rows]
    if not layer.groups == layer.in_channels == layer.out_channels:
        return [as_volume]
    if device.type != "cuda":
        return [depthwise_by_frames] if learning and layer.bias is None else [as_volume]
    is_cube = layer.kernel_size == (3, 3, 3) and layer.padding == (1, 1, 1) and layer.stride[1] == layer.stride[2]
    if is_cube and layer.groups % 2 == 0:
        return [channels_first, depthwise_in_triton, as_volume]
    return [channels_first, as_volume]


def as_volume(layer: nn.Conv3d, video: Tensor, weight: Tensor) -> Tensor:
    """Compute the convolution with `F.conv3d`, as `nn.Conv3d` does."""
    return F.conv3d(video, weight, layer.bias, layer.stride, layer.padding, 1, layer.groups)


def channels_first(layer: nn.Conv3d, video: Tensor, weight: Tensor) -> Tensor:
    """Compute the convolution on a channels-first copy of the input, and return the result channels-last.

    On a GPU, that memory format makes torch use its own depthwise kernel instead of cuDNN's.
    """
    return as_volume(layer, video.contiguous(), weight).contiguous(memory_format=torch.channels_last_3d)


def as_matrix_product(layer: nn.Conv3d, video: Tensor, weight: Tensor) -> Tensor:
    """Compute a 1x1x1 convolution as a linear layer over the channels."""
    pixels = video.movedim(1, -1)[:, :, :: layer.stride[1], :: layer.stride[2]].contiguous()
    return F.linear(pixels, weight.flatten(1), layer.bias).movedim(-1, 1)


def frame_by_frame(layer: nn.Conv3d, video: Tensor, weight: Tensor) -> Tensor:
    """Compute a convolution whose kernel spans one frame as a 2-D convolution of each frame."""
    images = F.conv2d(
        as_images(video), weight[:, :, 0], layer.bias, layer.stride[1:], layer.padding[1:], 1, layer.groups
    )
    return as_video(images, video.shape[0])


def frames_as_rows(layer: nn.Conv3d, video: Tensor, weight: Tensor) -> Tensor:
    """Compute a purely temporal convolution as a 2-D one, on an image that has one flattened frame in each row."""
    rows = video.movedim(1, -1).flatten(2, 3).movedim(-1, 1)
    rows = F.conv2d(rows, weight[..., 0], layer.bias, 1, (int(layer.padding[0]), 0), 1, layer.groups)
    return rows.movedim(1, -1).unflatten(2, video.shape[3:]).movedim(-1, 1)


def depthwise_by_frames(layer: nn.Conv3d, video: Tensor, weight: Tensor) -> Tensor:
    """Compute a depthwise convolution without bias, using a backward pass that is fast on the CPU."""
    return DepthwiseByFrames.apply(video, weight.to(video.dtype), layer.stride, layer.padding)


def depthwise_in_triton(layer: nn.Conv3d, video: Tensor, weight: Tensor) -> Tensor:
    """Compute a depthwise 3x3x3 convolution on the GPU with this package's Triton kernels."""
    from road_aar.models.convolutions.depthwise_cuda import DepthwiseInTriton  # Triton comes with torch on Linux only

    return DepthwiseInTriton.apply(video, weight, layer.bias, layer.stride[1])
