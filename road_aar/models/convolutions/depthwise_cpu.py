"""A depthwise 3-D convolution for the CPU, where torch has a fast kernel for the forward pass only."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class DepthwiseByFrames(torch.autograd.Function):
    """In the backward pass, each time step of the kernel is a 2-D convolution from one run of frames to another."""

    @staticmethod
    def forward(ctx: Any, video: Tensor, weight: Tensor, stride: tuple[int, ...], padding: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(video, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv3d(video, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        video, weight = ctx.saved_tensors
        frames = video.shape[2]
        # Without a stride, the input's gradient is a forward pass with the flipped kernel.
        is_strided = max(ctx.stride) > 1 or tuple(side // 2 for side in weight.shape[2:]) != tuple(ctx.padding)
        if is_strided:
            of_video = torch.zeros_like(video)
        else:
            of_video = F.conv3d(gradient, weight.flip(2, 3, 4), None, 1, ctx.padding, 1, len(weight))
        of_weight = torch.zeros_like(weight, dtype=torch.float64)
        layout = (None, ctx.stride[1:], ctx.padding[1:], [1, 1], False, [0, 0], len(weight), [is_strided, True, False])
        for step in range(weight.shape[2]):
            shift = step - ctx.padding[0]
            if abs(shift) >= frames:
                continue
            sources, results = (slice(max(0, each), frames + min(0, each)) for each in (shift, -shift))
            kernel = weight[:, :, step].contiguous()
            for clip in range(len(video)):  # within one clip, a run of frames is a batch of images without a copy
                images = gradient[clip, :, results].transpose(0, 1), video[clip, :, sources].transpose(0, 1)
                of_images, of_kernel, _ = torch.ops.aten.convolution_backward(*images, kernel, *layout)
                if is_strided:
                    of_video[clip, :, sources].add_(of_images.transpose(0, 1))
                of_weight[:, :, step].add_(of_kernel)
        return of_video, of_weight.to(weight.dtype), None, None
