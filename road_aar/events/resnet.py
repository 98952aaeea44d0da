"""The paper's classifier: a pre-activation ResNet with PLIF neurons, as EventMix's code has it."""

import torch
from spikingjelly.activation_based import surrogate
from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.events.batches import Batch
from road_aar.events.config import EventConfig
from road_aar.events.spiking import Spikes, SpikingModel, folded_in_time
from road_aar.models.activation_checkpointing import Blocks


def _unit(steps: int, inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    """Build a pre-activation unit: BatchNorm, spiking neurons over `steps` time steps, and then a convolution.

    `inputs` and `outputs` are channel counts.
    """
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return nn.Sequential(nn.BatchNorm2d(inputs), Spikes(steps, 0.5, surrogate.PiecewiseQuadratic(2.0)), convolution)


class _Block(nn.Module):
    """A residual block of two 3x3 units. It halves the resolution if it changes the number of channels."""

    def __init__(self, steps: int, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.branch = nn.Sequential(_unit(steps, inputs, outputs, 3, stride), _unit(steps, outputs, outputs, 3))
        self.shortcut = nn.Identity() if stride == 1 else _unit(steps, inputs, outputs, 1, stride)

    def forward(self, values: Tensor) -> Tensor:
        return self.branch(values) + self.shortcut(values)


class SpikingResNet(SpikingModel):
    """A spiking ResNet that classifies event histograms.

    Each stage after the first halves the resolution and doubles the number of channels.
    """

    TERMS = ("classification",)

    def __init__(self, config: EventConfig) -> None:
        super().__init__()
        self.config, network = config, config.model
        widths = [network.width * 2**stage for stage, blocks in enumerate(network.blocks) for _ in range(blocks)]
        self.body = Blocks(
            nn.Conv2d(2, network.width, 3, network.stem_stride, 1, bias=False),
            *(_Block(config.data.bins, *pair) for pair in zip([network.width, *widths], widths, strict=False)),
            nn.BatchNorm2d(widths[-1]),
        )
        self.classifier = nn.Linear(widths[-1], len(config.classes))

    def forward(self, frames: Tensor) -> Tensor:
        """Return class logits, (B, classes), for histograms of shape (B, T, 2, H, W)."""
        features = self.body(folded_in_time(frames)).unflatten(0, (-1, len(frames)))
        return self.classifier(features.mean((0, 3, 4))).float()

    def losses(self, output: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the label-smoothed cross-entropy summed over the batch, and the number of samples. Both are (1,)."""
        total = F.cross_entropy(output, batch.labels, label_smoothing=0.1, reduction="sum")[None]
        return total, torch.full_like(total, len(output))
