"""3-D convolutions by way of 2-D kernels, where those are several times faster. Results and weights are the same."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.models.backbones.layers import as_images, as_video


def use_faster_convolutions(network: nn.Module) -> None:
    for layer in (module for module in network.modules() if type(module) is nn.Conv3d):
        if layer.stride[0] != 1 or 2 * int(layer.padding[0]) + 1 != layer.kernel_size[0]:
            continue
        if layer.kernel_size[0] == 1 and layer.kernel_size[1:] != (1, 1):
            layer.__class__ = SpatialConv
        elif layer.kernel_size[0] > 1 and layer.kernel_size[1:] == layer.stride[1:] == (1, 1):
            layer.__class__ = TemporalConv
        elif layer.groups == layer.in_channels == layer.out_channels and layer.bias is None:
            layer.__class__ = DepthwiseConv


class SpatialConv(nn.Conv3d):
    """A kernel of one frame: each frame is an image."""

    def forward(self, video: Tensor) -> Tensor:
        weight = self.weight[:, :, 0]
        images = F.conv2d(as_images(video), weight, self.bias, self.stride[1:], self.padding[1:], 1, self.groups)
        return as_video(images, video.shape[0])


class TemporalConv(nn.Conv3d):
    """A kernel of one pixel: the clip is an image with a row for each frame."""

    def forward(self, video: Tensor) -> Tensor:
        rows = video.movedim(1, -1).flatten(2, 3).movedim(-1, 1)
        rows = F.conv2d(rows, self.weight[..., 0], self.bias, 1, (int(self.padding[0]), 0), 1, self.groups)
        return rows.movedim(1, -1).unflatten(2, video.shape[3:]).movedim(-1, 1)


class DepthwiseConv(nn.Conv3d):
    """The CPU has a fast kernel for its forward pass, but none for its backward pass."""

    def forward(self, video: Tensor) -> Tensor:
        if not (video.is_cpu and torch.is_grad_enabled() and self.bias is None):
            return super().forward(video)
        return _Depthwise.apply(video, self.weight.to(video.dtype), self.stride, self.padding)


class _Depthwise(torch.autograd.Function):
    """Each time step of the kernel is a 2-D convolution from one run of frames to another."""

    @staticmethod
    def forward(ctx: Any, video: Tensor, weight: Tensor, stride: tuple[int, ...], padding: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(video, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv3d(video, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        video, weight = ctx.saved_tensors
        frames = video.shape[2]
        of_video, of_weight = torch.zeros_like(video), torch.zeros_like(weight, dtype=torch.float64)
        layout = (None, ctx.stride[1:], ctx.padding[1:], [1, 1], False, [0, 0], len(weight), [True, True, False])
        for step in range(weight.shape[2]):
            shift = step - ctx.padding[0]
            if abs(shift) >= frames:
                continue
            sources, results = (slice(max(0, each), frames + min(0, each)) for each in (shift, -shift))
            kernel = weight[:, :, step].contiguous()
            for clip in range(len(video)):  # within one clip, a run of frames is a batch of images without a copy
                images = gradient[clip, :, results].transpose(0, 1), video[clip, :, sources].transpose(0, 1)
                of_images, of_kernel, _ = torch.ops.aten.convolution_backward(*images, kernel, *layout)
                of_video[clip, :, sources].add_(of_images.transpose(0, 1))
                of_weight[:, :, step].add_(of_kernel)
        return of_video, of_weight.to(weight.dtype), None, None
