"""Works around wrong weight gradients in bfloat16 on the CPU.

oneDNN's kernel gives a wrong gradient, and sometimes NaN or a hang, when a convolution's input is no larger than its
kernel along some axis. Examples are a feature map one pixel wide and a clip of two time steps. Such a convolution is
tiny, so running it in float32 costs little.
"""

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd


def guard_small_convolutions(network: nn.Module) -> None:
    """Add hooks that run each trainable convolution in float32 when its input is too small for CPU autocast."""
    for layer in network.modules():
        if isinstance(layer, _ConvNd) and layer.weight.requires_grad and max(layer.kernel_size) > 1:
            guard = _AutocastGuard()
            layer.register_forward_pre_hook(guard.before)
            layer.register_forward_hook(guard.after, always_call=True)


def is_too_small(layer: _ConvNd, sizes: torch.Size) -> bool:
    """Return whether the input is no larger than the layer's dilated kernel along some axis.

    `sizes` is the input's shape without the batch and channel axes. Axes on which the kernel has size 1 are ignored.
    """
    extents = ((kernel - 1) * dilation + 1 for kernel, dilation in zip(layer.kernel_size, layer.dilation, strict=True))
    return any(extent > 1 and size <= extent for size, extent in zip(sizes, extents, strict=True))


class _AutocastGuard:
    """A pair of forward hooks that turn CPU autocast off around one convolution if its input is too small."""

    suspended = False  # whether `before` turned autocast off

    def before(self, layer: _ConvNd, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        """Turn CPU autocast off and return the inputs in float32, if they are too small and gradients are enabled.

        Otherwise, or if autocast is already off, return None, which leaves the inputs unchanged.
        """
        is_autocast_training = torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")
        self.suspended = is_autocast_training and is_too_small(layer, inputs[0].shape[2:])
        if not self.suspended:
            return None
        torch.set_autocast_enabled("cpu", False)
        return (inputs[0].float(), *inputs[1:])

    def after(self, *_: object) -> None:
        """Turn CPU autocast back on if `before` turned it off."""
        if self.suspended:
            torch.set_autocast_enabled("cpu", True)
