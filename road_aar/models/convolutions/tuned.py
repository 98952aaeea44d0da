"""A drop-in `Conv3d` that runs on its fastest kernel. It has the same weights, and the same results up to rounding."""

from functools import partial

import torch
from torch import Tensor, nn

from road_aar.models.convolutions.kernels import Kernel, kernels_for
from road_aar.models.convolutions.timing import fastest
from road_aar.runtime import devices

# A layer with fewer elements than this in its input and its output uses the first kernel without timing.
_WORTH_TIMING = 2**19


def use_tuned_convolutions(network: nn.Module) -> None:
    """Replace the `nn.Conv3d` layers inside `network` with `TunedConv3d` layers, in place.

    Only layers that preserve the number of frames, pad with zeros and have no dilation are replaced.
    """
    for module in list(network.modules()):
        for name, layer in module.named_children():
            if type(layer) is not nn.Conv3d or layer.dilation != (1, 1, 1) or layer.padding_mode != "zeros":
                continue
            if layer.stride[0] == 1 and 2 * int(layer.padding[0]) + 1 == layer.kernel_size[0]:
                setattr(module, name, TunedConv3d(layer))


def is_traced(video: Tensor) -> bool:
    """Return whether `video` is a placeholder without real values, as during export or when counting operations."""
    return type(video) is not Tensor or video.is_meta or torch.compiler.is_compiling()


class TunedConv3d(nn.Conv3d):
    """A `Conv3d` that shares the weights of `layer`, and runs on the fastest of several equivalent kernels.

    The kernels are timed on the first input of each shape. In training, the timing includes the backward pass.
    """

    def __init__(self, layer: nn.Conv3d) -> None:
        names = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "groups")
        super().__init__(**{name: getattr(layer, name) for name in names}, device="meta")
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, video: Tensor) -> Tensor:
        """Convolve `video`, (B, C, T, H, W), with the fastest kernel, timing the kernels first if necessary."""
        learning = torch.is_grad_enabled() and (video.requires_grad or self.weight.requires_grad)
        kernels = kernels_for(self, video.device, learning=learning)
        elements = video.numel() * max(1, self.out_channels // self.in_channels)
        if is_traced(video) or len(kernels) == 1 or elements < _WORTH_TIMING:
            return kernels[0](self, video, self.weight)
        task = (
            f"{'train' if learning else 'run'} {self.extra_repr()} on {tuple(video.shape)} in {self.dtype_for(video)}"
        )
        by_name = {kernel.__name__: kernel for kernel in kernels}
        trials = {name: partial(self._trial, kernel, video, learning) for name, kernel in by_name.items()}
        return by_name[fastest(task, trials, video.device)](self, video, self.weight)

    @staticmethod
    def dtype_for(video: Tensor) -> torch.dtype:
        """Return the dtype that a convolution of `video` computes in: autocast's if it is on, or else the input's."""
        device = devices.autocast_device_type(video)
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else video.dtype

    def _trial(self, kernel: Kernel, video: Tensor, learning: bool) -> list[Tensor]:
        """Run `kernel` once for timing, and return its output and, if `learning`, the input's and weight's gradients.

        The trial builds a separate autograd graph, which activation checkpointing does not see.
        """
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
            inputs = [each.detach().requires_grad_(learning) for each in (video, self.weight)]
            result = kernel(self, *inputs)
        if not learning:
            return [result]
        with torch.autocast(video.device.type, enabled=False):
            return [result.detach(), *torch.autograd.grad(result, inputs, result.detach())]
