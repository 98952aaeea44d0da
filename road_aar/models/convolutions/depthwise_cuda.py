"""A depthwise 3x3x3 convolution with channels last, written in Triton. cuDNN has no fast kernel for its gradients.

Each Triton program takes one block of pixels and channels through all frames, so that it reads a frame once and uses
it for all three time steps of the kernel. Sums are accumulated in float32, in a fixed order. The padding is 1, and
the temporal stride is 1. A "tap" is one position in the convolution kernel.
"""

# mypy: disable-error-code="no-untyped-def"

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_PIXELS, _CHANNELS = 16, 64  # the size of one program's block
_GRADIENT_PIXELS = 64
# Triton does not specialise on these arguments, so one compilation serves all their values.
_SIZES = ["frames", "source_height", "source_width", "height", "width"]


@triton.jit(do_not_specialize=[*_SIZES, "channel_pairs"])
def _convolve(
    source, weight, bias, result, frames, source_height, source_width, height, width, channel_pairs,
    STRIDE: tl.constexpr, TRANSPOSED: tl.constexpr, PIXELS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Write the depthwise convolution of `source` to `result`, for one block of pixels and channels of one clip.

    `weight` is (27, channels). With `TRANSPOSED` and a flipped kernel, this computes the gradient of the input
    instead.
    """
    # Passing the count in pairs makes each thread take two channels. The weights of more would not fit its registers.
    channels = 2 * channel_pairs
    pixel = (tl.program_id(0) * PIXELS + tl.arange(0, PIXELS))[:, None]
    channel = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    is_channel = channel < channels
    is_inside = (pixel < height * width) & is_channel
    source_step, result_step = source_height * source_width * channels, height * width * channels
    source += tl.program_id(2).to(tl.int64) * frames * source_step
    result += tl.program_id(2).to(tl.int64) * frames * result_step + pixel * channels + channel
    start = tl.zeros((PIXELS, BLOCK), tl.float32) + tl.load(bias + channel, is_channel, 0)
    earlier, current = start, start
    for frame in range(frames):
        later = start
        for tap in tl.static_range(9):
            if TRANSPOSED:
                row, column = pixel // width + (tap // 3 - 1), pixel % width + (tap % 3 - 1)
                is_valid = (row >= 0) & (column >= 0) & (row % STRIDE == 0) & (column % STRIDE == 0)
                row, column = row // STRIDE, column // STRIDE
            else:
                row, column = pixel // width * STRIDE + (tap // 3 - 1), pixel % width * STRIDE + (tap % 3 - 1)
                is_valid = (row >= 0) & (column >= 0)
            is_valid = is_valid & (row < source_height) & (column < source_width)
            place = (row * source_width + column) * channels + channel
            values = tl.load(source + place, is_valid & is_inside, 0).to(tl.float32)
            later += values * tl.load(weight + tap * channels + channel, is_channel, 0)
            current += values * tl.load(weight + (9 + tap) * channels + channel, is_channel, 0)
            earlier += values * tl.load(weight + (18 + tap) * channels + channel, is_channel, 0)
        tl.store(result - result_step, earlier, is_inside & (frame > 0))
        earlier, current = current, later
        source += source_step
        result += result_step
    tl.store(result - result_step, earlier, is_inside)


@triton.jit(do_not_specialize=_SIZES)
def _weight_gradient(
    source, gradient, sums, frames, source_height, source_width, height, width,
    CHANNELS: tl.constexpr, STRIDE: tl.constexpr, PIXELS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Write partial sums of the weight's gradient to `sums`, which is (clips, blocks of pixels, 27, CHANNELS).

    Each program handles one of the kernel's nine spatial taps, at all three time steps, for one block of pixels and
    channels of one clip. The caller adds up the partial sums.
    """
    tap, block = tl.program_id(0) % 9, tl.program_id(0) // 9
    pixel = (block * PIXELS + tl.arange(0, PIXELS))[:, None]
    channel = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    is_inside = (pixel < height * width) & (channel < CHANNELS)
    row, column = pixel // width * STRIDE + (tap // 3 - 1), pixel % width * STRIDE + (tap % 3 - 1)
    is_valid = is_inside & (row >= 0) & (column >= 0) & (row < source_height) & (column < source_width)
    source_step, gradient_step = source_height * source_width * CHANNELS, height * width * CHANNELS
    clip = tl.program_id(2).to(tl.int64)
    source += clip * frames * source_step + (row * source_width + column) * CHANNELS + channel
    gradient += clip * frames * gradient_step + pixel * CHANNELS + channel
    zeros = tl.zeros((PIXELS, BLOCK), tl.float32)
    first, second, third, last_values, last_gradient = zeros, zeros, zeros, zeros, zeros
    for _ in range(frames):
        values, grad_out = tl.load(source, is_valid, 0).to(tl.float32), tl.load(gradient, is_inside, 0).to(tl.float32)
        first += last_values * grad_out
        second += values * grad_out
        third += values * last_gradient
        last_values, last_gradient = values, grad_out
        source += source_step
        gradient += gradient_step
    sums += ((clip * (tl.num_programs(0) // 9) + block) * 27 + tap) * CHANNELS + channel
    tl.store(sums, tl.sum(first, 0)[None], channel < CHANNELS)
    tl.store(sums + 9 * CHANNELS, tl.sum(second, 0)[None], channel < CHANNELS)
    tl.store(sums + 18 * CHANNELS, tl.sum(third, 0)[None], channel < CHANNELS)


class DepthwiseInTriton(torch.autograd.Function):
    """A depthwise 3x3x3 convolution with padding 1, whose forward and backward passes run as Triton kernels."""

    @staticmethod
    def forward(ctx: Any, video: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        """Return the depthwise convolution of `video`, (B, C, T, H, W), with `weight`, (C, 1, 3, 3, 3).

        C must be even. `stride` applies to the height and the width.
        """
        video, taps = video.movedim(1, -1).contiguous(), weight.flatten(1).T.float().contiguous()
        ctx.save_for_backward(video, taps)
        ctx.stride = stride
        size = [(side - 1) // stride + 1 for side in video.shape[2:4]]
        return _convolved(video, taps, bias, size, stride, transposed=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        """Return the gradients of the input video, the weight and the bias, given the gradient of the output."""
        video, taps = ctx.saved_tensors
        gradient = gradient.movedim(1, -1).contiguous()
        clips, frames, height, width, channels = gradient.shape
        grad_video = _convolved(gradient, taps.flip(0), None, video.shape[2:4], ctx.stride, transposed=True)
        blocks = triton.cdiv(height * width, _GRADIENT_PIXELS)
        sums = taps.new_empty(clips * blocks, 27, channels)
        _weight_gradient[9 * blocks, triton.cdiv(channels, _CHANNELS), clips](
            video, gradient, sums, frames, *video.shape[2:4], height, width,
            channels, ctx.stride, _GRADIENT_PIXELS, _CHANNELS, num_warps=8,
        )  # fmt: skip
        grad_bias = gradient.sum((0, 1, 2, 3), dtype=torch.float32) if ctx.needs_input_grad[2] else None
        return grad_video, sums.sum(0).T.reshape(channels, 1, 3, 3, 3), grad_bias, None


def _convolved(video: Tensor, taps: Tensor, bias: Tensor | None, size: Any, stride: int, *, transposed: bool) -> Tensor:
    """Launch the Triton convolution on `video`, (B, T, H, W, C), and return its result, (B, C, T, *size).

    `taps` is the weight as (27, C), and `size` is the output's height and width. The result is channels-last in
    memory.
    """
    clips, frames, _, _, channels = video.shape
    shape = (clips, channels, frames, *size)
    result = torch.empty(shape, dtype=video.dtype, device=video.device, memory_format=torch.channels_last_3d)
    _convolve[triton.cdiv(size[0] * size[1], _PIXELS), triton.cdiv(channels, _CHANNELS), clips](
        video, taps, taps.new_zeros(channels) if bias is None else bias.float(), result, frames, *video.shape[2:4],
        *size, channels // 2, stride, transposed, _PIXELS, _CHANNELS,
    )  # fmt: skip
    return result
