"""A guard against wrong weight gradients in bfloat16 on the CPU.

oneDNN's kernel gives a wrong gradient, at times NaN or a hang, when a convolution's input is no larger than its kernel
along some axis: a map one pixel wide, or a clip of two time steps. Such a convolution is tiny, so it runs in float32.
"""

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd


def guard_small_convolutions(network: nn.Module) -> None:
    """Have each convolution that trains leave mixed precision for inputs that are too small."""
    for layer in network.modules():
        if isinstance(layer, _ConvNd) and layer.weight.requires_grad and max(layer.kernel_size) > 1:
            guard = _Guard()
            layer.register_forward_pre_hook(guard.before)
            layer.register_forward_hook(guard.after, always_call=True)


def is_too_small(layer: _ConvNd, sizes: torch.Size) -> bool:
    reaches = ((kernel - 1) * step + 1 for kernel, step in zip(layer.kernel_size, layer.dilation, strict=True))
    return any(reach > 1 and size <= reach for size, reach in zip(sizes, reaches, strict=True))


class _Guard:
    suspended = False  # whether `before` turned autocast off

    def before(self, layer: _ConvNd, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        learning = torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")
        self.suspended = learning and is_too_small(layer, inputs[0].shape[2:])
        if not self.suspended:
            return None
        torch.set_autocast_enabled("cpu", False)
        return (inputs[0].float(), *inputs[1:])

    def after(self, *_: object) -> None:
        if self.suspended:
            torch.set_autocast_enabled("cpu", True)
