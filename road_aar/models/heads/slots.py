"""Action-slot's head (Kung et al., https://arxiv.org/abs/2311.17948).

Axes: B clips, C channels, (T, H, W) the grid of N tokens, S the 64 class slots and then the background's, D width.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from road_aar.labels.atomic_activities import ACTIVITIES, AGENTS, CLASSES, EGO_ACTIONS, PLACES, ROUTES

SLOTS = len(CLASSES) + 1
_EGO_WIDTH = 128
_OCTAVES = 4


class Prediction(NamedTuple):
    activities: Tensor  # (B, 64) logits
    ego: Tensor  # (B, 4) logits
    attention: Tensor  # (B, S, T, H, W), which sums to 1 over the slots


class SlotHead(nn.Module):
    """One slot per class; the slots compete for the tokens of the whole clip.

    With its options off, this computes exactly what the official head does.

    Args:
        factorised_slots: learn slots and output weights as agent plus route. The official slots are fixed noise.
        fourier_positions: add sines and cosines to the official linear coordinates.
        attention_mass: let a slot's share of the attention, which the official head divides away, move its logit.
        factorised_places: factorised slots also have a part for their origin and one for their destination.
    """

    def __init__(
        self,
        *,
        channels: int,
        width: int = 256,
        dropout: float = 0.5,
        factorised_slots: bool = False,
        fourier_positions: bool = False,
        attention_mass: bool = False,
        factorised_places: bool = False,
    ) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.ego_norm = nn.BatchNorm3d(channels)
        self.ego_in = nn.Linear(channels, _EGO_WIDTH)
        self.ego_out = nn.Linear(_EGO_WIDTH, len(EGO_ACTIONS))
        self.token_norm = nn.BatchNorm3d(channels)
        self.token_in = nn.Linear(channels, width)
        self.octaves = _OCTAVES if fourier_positions else 0
        self.position = nn.Linear(6 + 6 * self.octaves, width)
        self.token_mlp = nn.Sequential(*_mlp(width), nn.LayerNorm(width))
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.slot_mlp = _mlp(width)
        self.slots = FactorisedSlots(width, factorised_places) if factorised_slots else FixedSlots(width)
        self.bias = nn.Parameter(_uniform(len(CLASSES), fan_in=width))
        self.mass_gain = nn.Parameter(torch.tensor(0.5)) if attention_mass else None

    def forward(self, features: Tensor) -> Prediction:
        """From backbone features, (B, C, T, H, W)."""
        features = self.dropout(features).relu()
        pooled = self.ego_norm(features).movedim(1, -1).mean((1, 2, 3), dtype=torch.float32)
        tokens = self.token_in(self.token_norm(features).movedim(1, -1).flatten(1, 3)).relu()
        tokens = self.token_mlp(tokens + self.position(self._coordinates(features)))
        # The rest is cheap, and rounding it to half precision would make ties among the scores.
        with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):
            activities, attention = self._attend(tokens.float())
            ego = self.ego_out(self.dropout(self.ego_in(pooled)).relu())
        return Prediction(activities, ego, attention.unflatten(2, features.shape[2:]))

    def _coordinates(self, features: Tensor) -> Tensor:
        axes = [torch.linspace(0, 1, steps, device=features.device) for steps in features.shape[2:]]
        grid = torch.cartesian_prod(*axes)
        waves = [wave(math.pi * 2**octave * grid) for octave in range(self.octaves) for wave in (torch.sin, torch.cos)]
        return torch.cat([grid, 1 - grid, *waves], -1)

    def _attend(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Keys and values are linear in the tokens, so their layers are applied to 65 slots, not to N tokens."""
        slots, weights = self.slots()
        queries = self.query(slots) * tokens.shape[-1] ** -0.5
        affinity = nn.functional.linear(tokens, queries @ self.key.weight, queries @ self.key.bias)
        attention = affinity.softmax(-1).transpose(1, 2) + 1e-8
        mass = attention.sum(-1, keepdim=True)
        found = self.value((attention @ tokens / mass)[:, :-1])
        found = self.dropout(found + self.slot_mlp(found)).relu()
        logits = (found * weights).sum(-1) + self.bias
        if self.mass_gain is not None:
            logits = logits + self.mass_gain * (mass[:, :-1, 0] * SLOTS / tokens.shape[1]).log()
        return logits, attention


class FixedSlots(nn.Module):
    """The official slots, (S, D), drawn once and never trained; and each class's own output weights, (64, D)."""

    slots: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("slots", torch.randn(width) + torch.randn(width).abs() * torch.randn(SLOTS, width))
        self.weights = nn.Parameter(_uniform(len(CLASSES), width, fan_in=width))

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.slots, self.weights


class FactorisedSlots(nn.Module):
    """Slots and output weights as an agent's part plus a route's, so that rare classes learn from common ones."""

    factors: Tensor

    def __init__(self, width: int, places: bool) -> None:
        super().__init__()
        rows = [
            [activity.agent == agent for agent in AGENTS]
            + [activity[:2] == route for route in ROUTES]
            + [end == place for end in activity[:2] for place in PLACES if places]
            for activity in ACTIVITIES
        ]
        self.register_buffer("factors", torch.tensor(rows, dtype=torch.float32), persistent=False)
        self.slot_parts = nn.Parameter(torch.randn(len(rows[0]), width))
        self.background = nn.Parameter(torch.randn(1, width))
        self.weight_parts = nn.Parameter(_uniform(len(rows[0]), width, fan_in=width))
        self.own_weights = nn.Parameter(torch.zeros(len(CLASSES), width))

    def forward(self) -> tuple[Tensor, Tensor]:
        slots = torch.cat([self.factors @ self.slot_parts, self.background])
        return slots, self.factors @ self.weight_parts + self.own_weights


def _mlp(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, width))


def _uniform(*shape: int, fan_in: int) -> Tensor:
    """As `nn.Linear` starts."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)
