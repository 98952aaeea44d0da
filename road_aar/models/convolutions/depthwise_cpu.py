"""A depthwise 3-D convolution for the CPU, where torch has a fast kernel for the forward pass only."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class DepthwiseByFrames(torch.autograd.Function):
    """A depthwise 3-D convolution without bias, whose backward pass is built from fast 2-D convolutions.

    Each temporal slice of the kernel acts as a 2-D convolution from a range of input frames to a range of output
    frames.
    """

    @staticmethod
    def forward(ctx: Any, video: Tensor, weight: Tensor, stride: tuple[int, ...], padding: tuple[int, ...]) -> Tensor:
        """Return the depthwise convolution of `video`, (B, C, T, H, W), with `weight`, (C, 1, kT, kH, kW)."""
        ctx.save_for_backward(video, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv3d(video, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        """Return the gradients of the input video and of the weight, given the gradient of the output."""
        video, weight = ctx.saved_tensors
        frames = video.shape[2]
        # With stride 1 and "same" padding, the input's gradient is a forward pass with the flipped kernel. Otherwise
        # the loop below accumulates it.
        changes_size = max(ctx.stride) > 1 or tuple(side // 2 for side in weight.shape[2:]) != tuple(ctx.padding)
        if changes_size:
            grad_video = torch.zeros_like(video)
        else:
            grad_video = F.conv3d(gradient, weight.flip(2, 3, 4), None, 1, ctx.padding, 1, len(weight))
        grad_weight = torch.zeros_like(weight, dtype=torch.float64)
        # `options` are the remaining arguments of `convolution_backward`. `wanted` selects the gradients to compute.
        wanted = [changes_size, True, False]
        options = (None, ctx.stride[1:], ctx.padding[1:], [1, 1], False, [0, 0], len(weight), wanted)
        for step in range(weight.shape[2]):
            shift = step - ctx.padding[0]
            if abs(shift) >= frames:
                continue
            input_frames, output_frames = (slice(max(0, offset), frames + min(0, offset)) for offset in (shift, -shift))
            kernel = weight[:, :, step].contiguous()
            for clip in range(len(video)):  # a range of one clip's frames is a batch of images without a copy
                images = gradient[clip, :, output_frames].transpose(0, 1), video[clip, :, input_frames].transpose(0, 1)
                grad_images, grad_kernel, _ = torch.ops.aten.convolution_backward(*images, kernel, *options)
                if changes_size:
                    grad_video[clip, :, input_frames].add_(grad_images.transpose(0, 1))
                grad_weight[:, :, step].add_(grad_kernel)
        return grad_video, grad_weight.to(weight.dtype), None, None
