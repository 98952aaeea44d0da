"""Where the slot head gets its slots, (S, D), and each class's output weights, (K, D).

K is the label space's outputs, S those and then the background, and D the width.
"""

import torch
from torch import Tensor, nn

from road_aar.labels.factors import slot_parts
from road_aar.labels.space import LabelSpace


class FixedSlots(nn.Module):
    """The official slots, drawn once and never trained; and separate output weights for each class."""

    slots: Tensor

    def __init__(self, width: int, labels: LabelSpace) -> None:
        super().__init__()
        classes = list(labels.outputs)
        self.row_names = {"slots": [*classes, "the background"], "weights": classes}
        slots = torch.randn(width) + torch.randn(width).abs() * torch.randn(len(classes) + 1, width)
        self.register_buffer("slots", slots)
        self.weights = nn.Parameter(uniform_weights(len(classes), width, fan_in=width))

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.slots, self.weights


class FactorisedSlots(nn.Module):
    """Slots and output weights as an agent's part plus a route's, so that rare classes learn from common ones."""

    factors: Tensor  # (K, parts): 1 where a class has a part

    def __init__(self, width: int, labels: LabelSpace, places: bool) -> None:
        super().__init__()
        parts = slot_parts(labels, places=places)
        self.row_names = {"slot_parts": list(parts), "weight_parts": list(parts), "own_weights": list(labels.outputs)}
        factors = torch.tensor(list(parts.values()), dtype=torch.float32).T.contiguous()
        self.register_buffer("factors", factors, persistent=False)
        self.slot_parts = nn.Parameter(torch.randn(len(parts), width))
        self.background = nn.Parameter(torch.randn(1, width))
        self.weight_parts = nn.Parameter(uniform_weights(len(parts), width, fan_in=width))
        self.own_weights = nn.Parameter(torch.zeros(len(labels.outputs), width))

    def forward(self) -> tuple[Tensor, Tensor]:
        slots = torch.cat([self.factors @ self.slot_parts, self.background])
        return slots, self.factors @ self.weight_parts + self.own_weights


def uniform_weights(*shape: int, fan_in: int) -> Tensor:
    """As `nn.Linear` starts."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)
