"""The Triton kernels: on a GPU, or else in Triton's interpreter."""

import copy
import os
import subprocess
import sys

import pytest
import torch

from road_aar.models.convolutions.kernels import as_volume, depthwise_in_triton

pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def compare_with_float64(dtype, tolerance):
    torch.manual_seed(0)
    for channels, stride, grid in [(54, 2, (3, 7, 10)), (70, 1, (2, 3, 6)), (2, 1, (1, 1, 1))]:
        layer = torch.nn.Conv3d(channels, channels, 3, (1, stride, stride), 1, groups=channels)
        video = torch.randn(2, channels, *grid)
        direction = torch.randn_like(layer(video))
        exact = results(as_volume, copy.deepcopy(layer).double(), video.double(), direction)
        ours = results(depthwise_in_triton, layer.to(DEVICE), video.to(DEVICE, dtype), direction)
        for found, wanted in zip(ours, exact, strict=True):
            assert (found.cpu() - wanted).norm() < tolerance * wanted.norm()


def results(kernel, layer, video, direction):
    output = kernel(layer, video.requires_grad_(), layer.weight)
    return output, *torch.autograd.grad(output, (video, layer.weight, layer.bias), direction.to(output))


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no CUDA GPU")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_values_and_gradients_on_the_gpu(dtype, tolerance):
    compare_with_float64(dtype, tolerance)


def test_values_and_gradients_in_the_interpreter():
    """The interpreter must be asked for before Triton is imported."""
    assert not subprocess.run([sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}).returncode


if __name__ == "__main__":
    compare_with_float64(torch.float32, 1e-5)
