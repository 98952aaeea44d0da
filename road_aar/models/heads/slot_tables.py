"""Two ways to parameterise the slot head's slots, (S, D), and its per-class output weights, (K, D).

Axes: K the label space's outputs, S = K + 1 slots with the background slot last, D width.
"""

import torch
from torch import Tensor, nn

from road_aar.labels.factors import slot_parts
from road_aar.labels.space import LabelSpace


class FixedSlots(nn.Module):
    """The official slots, which are drawn at random once and never trained, with trained output weights per class."""

    slots: Tensor

    def __init__(self, width: int, labels: LabelSpace) -> None:
        super().__init__()
        classes = list(labels.outputs)
        self.row_names = {"slots": [*classes, "the background"], "weights": classes}
        slots = torch.randn(width) + torch.randn(width).abs() * torch.randn(len(classes) + 1, width)
        self.register_buffer("slots", slots)
        self.weights = nn.Parameter(uniform_weights(len(classes), width, fan_in=width))

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the slots, (S, D), and the classes' output weights, (K, D)."""
        return self.slots, self.weights


class FactorisedSlots(nn.Module):
    """Trained slots and output weights, each built as the sum of an embedding for the agent and one for the route.

    Sharing these parts lets rare classes learn from common ones. With `places`, the route's origin and destination
    have embeddings too. Each class also has output weights of its own, which start at zero.
    """

    factors: Tensor  # (K, parts): 1 where a class has a part

    def __init__(self, width: int, labels: LabelSpace, places: bool) -> None:
        super().__init__()
        parts = slot_parts(labels, places=places)
        self.row_names = {"slot_parts": list(parts), "weight_parts": list(parts), "own_weights": list(labels.outputs)}
        self.register_buffer("factors", factor_matrix(parts), persistent=False)
        self.slot_parts = nn.Parameter(torch.randn(len(parts), width))
        self.background = nn.Parameter(torch.randn(1, width))
        self.weight_parts = nn.Parameter(uniform_weights(len(parts), width, fan_in=width))
        self.own_weights = nn.Parameter(torch.zeros(len(labels.outputs), width))

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the slots, (S, D), and the classes' output weights, (K, D), each summed from its parts."""
        slots = torch.cat([self.factors @ self.slot_parts, self.background])
        return slots, self.factors @ self.weight_parts + self.own_weights


def factor_matrix(parts: dict[str, list[bool]]) -> Tensor:
    """Turn the result of `slot_parts` into a matrix, (K, parts), that is 1 where a class has a part and else 0."""
    return torch.tensor(list(parts.values()), dtype=torch.float32).T.contiguous()


def uniform_weights(*shape: int, fan_in: int) -> Tensor:
    """Return a random tensor of `shape`, initialised as in `nn.Linear`: uniform within +/- 1 / sqrt(fan_in)."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)
