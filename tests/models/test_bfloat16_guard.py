import copy

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from road_aar.models.bfloat16_guard import guard_small_convolutions
from road_aar.storage.run_folder import RunFolder
from tests.support import SMALL

KERNELS = st.sampled_from([(3, 3), (7, 7), (3, 1, 1), (5, 1, 1), (1, 3, 3), (3, 3, 3)])


@given(KERNELS, st.integers(1, 2), st.sampled_from([1, 32]), st.tuples(*[st.integers(1, 9)] * 3))
@example((3, 3), 2, 1, (1, 4, 1))  # a map one pixel wide
@example((3, 1, 1), 1, 1, (2, 2, 6))  # two time steps
@example((5, 1, 1), 1, 32, (4, 4, 6))
def test_weight_gradients_in_bfloat16_are_those_of_float32(kernel, stride, groups, sizes):
    torch.manual_seed(0)
    kind, strides = (nn.Conv2d, stride) if len(kernel) == 2 else (nn.Conv3d, (1, stride, stride))
    exact = kind(32, 32, kernel, strides, [side // 2 for side in kernel], groups=groups, bias=False)
    guarded = copy.deepcopy(exact)
    guard_small_convolutions(guarded)
    inputs = torch.randn(4, *sizes[-len(kernel) :], 32).movedim(-1, 1)
    with torch.autocast("cpu", torch.bfloat16):
        output = guarded(inputs)
        assert torch.is_autocast_enabled("cpu")
    for result in (output, exact(inputs)):
        result.float().square().sum().backward()
    assert (guarded.weight.grad - exact.weight.grad).norm() < 0.03 * exact.weight.grad.norm()


def test_a_video_model_on_tiny_frames_learns_in_bfloat16_as_in_float32(cli, scenes, tmp_path):
    small = [*SMALL, "input.size=[32,16]", "input.frames=4", "train.muon=false", "train.lr=1e-3"]
    for precision in ("bf16", "fp32"):
        cli("train", "tiny", "--data", scenes, "--out", tmp_path / precision, *small, "--precision", precision)
    half, full = (RunFolder(tmp_path / precision).history()[-1]["loss"] for precision in ("bf16", "fp32"))
    assert half == pytest.approx(full, rel=0.03)
