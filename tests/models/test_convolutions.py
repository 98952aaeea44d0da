"""The kernels of a convolution against torch's own, and the choice among them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from road_aar.models.activation_checkpointing import Blocks
from road_aar.models.convolutions import kernels, timing, tuned
from road_aar.models.convolutions.frozen import FrozenConv3d
from road_aar.models.convolutions.tuned import TunedConv3d, use_tuned_convolutions

CPU = torch.device("cpu")
ACTIVATIONS = {"none": torch.clone, "relu": torch.relu, "swish": lambda values: values * values.sigmoid()}
LAYERS = st.sampled_from([((3, 3, 3), 4), ((5, 3, 3), 4), ((5, 1, 1), 4), ((1, 3, 3), 1), ((1, 1, 1), 1)])


@pytest.fixture(autouse=True)
def no_choices(monkeypatch):
    monkeypatch.setattr(timing, "_choices", {})


@given(LAYERS, st.integers(1, 2), st.integers(1, 2), st.tuples(*[st.integers(1, 5)] * 3), st.booleans())
def test_every_kernel_gives_the_plain_values_and_gradients(layer, stride, clips, grid, bias):
    torch.manual_seed(0)
    size, groups = layer
    plain = nn.Conv3d(4, 4, size, (1, stride, stride), [side // 2 for side in size], groups=groups, bias=bias)
    video = torch.randn(clips, *grid, 4).movedim(-1, 1).requires_grad_()
    direction, inputs = torch.randn_like(plain(video)), (video, *plain.parameters())
    expected = plain(video), torch.autograd.grad(plain(video), inputs, direction)
    candidates = {
        each for name in ("cpu", "cuda") for each in kernels.kernels_for(plain, torch.device(name), learning=True)
    }
    for kernel in candidates - {kernels.depthwise_in_triton}:
        output = kernel(plain, video, plain.weight)
        torch.testing.assert_close((output, torch.autograd.grad(output, inputs, direction)), expected)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_depthwise_backward_pass_agrees_with_finite_differences(stride):
    layer = TunedConv3d(nn.Conv3d(2, 2, 3, (1, stride, stride), 1, groups=2, bias=False).double())
    video = torch.randn(2, 2, 3, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda video, weight: layer(video), (video, layer.weight))


def test_timing_under_activation_checkpointing_leaves_the_gradients_alone(monkeypatch):
    torch.manual_seed(0)
    network, video = Blocks(nn.Sequential(nn.Conv3d(3, 5, 1), nn.Tanh())), torch.randn(2, 3, 2, 4, 4)
    expected = torch.autograd.grad(network(video).sum(), list(network.parameters()))
    monkeypatch.setattr(tuned, "_WORTH_TIMING", 0)
    use_tuned_convolutions(network)
    network.recompute = True
    network(video).sum().backward()
    assert len(timing.choices()) == 1
    torch.testing.assert_close(tuple(each.grad for each in network.parameters()), expected)


def test_the_fastest_kernel_that_works_is_chosen_once_and_a_resumed_run_keeps_its_own(monkeypatch):
    def broken():
        raise RuntimeError("no compiler")

    def taking(seconds, result=1.0):
        return lambda: [torch.tensor(result + seconds / 1000)]

    monkeypatch.setattr(timing, "_seconds", lambda run, device: run()[0].item() - 1)
    racers = {"slow": taking(3), "broken": broken, "wrong": taking(0, 0.5), "fast": taking(1), "tie": taking(0.99)}
    assert timing.fastest("task", racers, CPU) == "fast"
    timing._choices.clear()  # as in another process
    assert timing.fastest("task", {"slow": broken, "fast": broken}, CPU) == "fast"
    timing.adopt({"cpu: task": "slow"})
    assert timing.fastest("task", {"slow": broken, "fast": broken}, CPU) == "slow"


@given(LAYERS, st.integers(1, 2), st.tuples(*[st.integers(1, 5)] * 4), st.sampled_from([*ACTIVATIONS]), st.booleans())
def test_a_frozen_convolution_gives_the_plain_values(layer, stride, grid, activation, adds):
    torch.manual_seed(0)
    size, groups = layer
    plain = nn.Conv3d(4, 4, size, (1, stride, stride), [side // 2 for side in size], groups=groups)
    video = torch.randn(*grid, 4).movedim(-1, 1)
    expected = plain.requires_grad_(False)(video)
    shortcut = torch.randn_like(expected) if adds else None
    expected = ACTIVATIONS[activation](expected + shortcut if adds else expected)
    torch.testing.assert_close(FrozenConv3d(plain, activation)(video, shortcut), expected)
