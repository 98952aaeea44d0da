"""What the spiking networks share. Inside them, time is folded into the batch: (T * B, C, H, W)."""

from abc import abstractmethod
from typing import Any

import torch
from spikingjelly.activation_based import neuron, surrogate
from torch import Tensor, nn

from road_aar.events.batches import Batch
from road_aar.events.config import EventConfig
from road_aar.models.base import Model


class Spikes(nn.Module):
    """PLIF neurons (Fang et al., https://arxiv.org/abs/2007.05785), at rest for each batch."""

    def __init__(self, steps: int, threshold: float, gradient: surrogate.SurrogateFunctionBase) -> None:
        super().__init__()
        self.steps = steps
        self.neurons = neuron.ParametricLIFNode(
            v_threshold=threshold, surrogate_function=gradient, detach_reset=True, step_mode="m"
        )

    def forward(self, currents: Tensor) -> Tensor:
        try:  # potentials add up over time, so they stay in float32
            spikes = self.neurons(currents.float().movedim(1, -1).unflatten(0, (self.steps, -1)))
        finally:
            self.neurons.reset()
        return spikes.flatten(0, 1).movedim(-1, 1)


def folded_in_time(frames: Tensor) -> Tensor:
    """From (B, T, 2, H, W)."""
    return frames.transpose(0, 1).flatten(0, 1).contiguous(memory_format=torch.channels_last)


class SpikingModel(Model):
    """Takes histograms, (B, T, 2, H, W)."""

    config: EventConfig
    TERMS: tuple[str, ...]

    @abstractmethod
    def losses(self, output: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        """The total and the count of each of TERMS."""
