"""The layer and base class that the spiking networks share.

Inside a network, the T time steps are folded into the batch axis: (T * B, C, H, W).
"""

from abc import abstractmethod
from typing import Any

import torch
from spikingjelly.activation_based import neuron, surrogate
from torch import Tensor, nn

from road_aar.events.batches import Batch
from road_aar.events.config import EventConfig
from road_aar.models.base import Model


class Spikes(nn.Module):
    """A layer of parametric leaky integrate-and-fire (PLIF) neurons (Fang et al., https://arxiv.org/abs/2007.05785).

    `gradient` is the surrogate gradient of a spike. The neurons are reset after each call, so no state carries over
    between batches.
    """

    def __init__(self, steps: int, threshold: float, gradient: surrogate.SurrogateFunctionBase) -> None:
        super().__init__()
        self.steps = steps
        self.neurons = neuron.ParametricLIFNode(
            v_threshold=threshold, surrogate_function=gradient, detach_reset=True, step_mode="m"
        )

    def forward(self, currents: Tensor) -> Tensor:
        """Run the neurons over all time steps, and return their spikes, 0 or 1. Both tensors are (T * B, C, H, W)."""
        try:  # Membrane potentials accumulate over time, so they stay in float32.
            spikes = self.neurons(currents.float().movedim(1, -1).unflatten(0, (self.steps, -1)))
        finally:
            self.neurons.reset()
        return spikes.flatten(0, 1).movedim(-1, 1)


def folded_in_time(frames: Tensor) -> Tensor:
    """Reshape histograms from (B, T, 2, H, W) to (T * B, 2, H, W), in channels-last memory format."""
    return frames.transpose(0, 1).flatten(0, 1).contiguous(memory_format=torch.channels_last)


class SpikingModel(Model):
    """The base class of the spiking networks, which take histograms of shape (B, T, 2, H, W).

    `TERMS` names the model's loss terms.
    """

    config: EventConfig
    TERMS: tuple[str, ...]

    @abstractmethod
    def losses(self, output: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each loss term's sum over the batch, and the count to divide it by. Both are (len(TERMS),)."""
