"""Action-slot's head (Kung et al., https://arxiv.org/abs/2311.17948).

Axes: B clips, C channels, (T, H, W) the grid of N tokens, D width, K the label space's outputs,
S = K + 1 slots with the background slot last.
"""

import math

import torch
from torch import Tensor, nn

from road_aar.augment.targets import Targets
from road_aar.config.registry import register
from road_aar.config.video import Config
from road_aar.models.heads.base import Head, Prediction
from road_aar.models.heads.slot_tables import FactorisedSlots, FixedSlots, uniform_weights
from road_aar.models.losses import TERMS, Losses, action_slot_losses
from road_aar.runtime import devices

_EGO_WIDTH = 128
_OCTAVES = 4


@register("head", "slots")
class SlotHead(Head):
    """Action-slot's head, which has one slot per class. The slots compete for the tokens of the whole clip.

    With its options off, it computes exactly what the official head does.

    Options in the config's `head` section:
        factorised_slots: learn each slot and its output weights as the sum of an agent part and a route part. The
            official slots are fixed noise.
        fourier_positions: add sines and cosines to the official linear position coordinates.
        attention_mass: let a slot's share of the total attention shift its logit. The official head normalises that
            share away.
        factorised_places: give factorised slots a part for the route's origin and one for its destination too.
    """

    ARCHITECTURE = ("width", "factorised_slots", "fourier_positions", "attention_mass", "factorised_places")

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__(config, channels)
        options, labels, width = config.head, config.labels, config.head.width
        self.dropout = nn.Dropout(options.dropout)
        if labels.ego_classes:
            self.ego_norm = nn.BatchNorm3d(channels)
            self.ego_in = nn.Linear(channels, _EGO_WIDTH)
            self.ego_out = nn.Linear(_EGO_WIDTH, len(labels.ego_classes))
        self.token_norm = nn.BatchNorm3d(channels)
        self.token_in = nn.Linear(channels, width)
        self.octaves = _OCTAVES if options.fourier_positions else 0
        self.position = nn.Linear(6 + 6 * self.octaves, width)
        self.token_mlp = nn.Sequential(*_mlp(width), nn.LayerNorm(width))
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.slot_mlp = _mlp(width)
        self.slots = (
            FactorisedSlots(width, labels, options.factorised_places)
            if options.factorised_slots
            else FixedSlots(width, labels)
        )
        self.bias = nn.Parameter(uniform_weights(len(labels.outputs), fan_in=width))
        self.mass_gain = nn.Parameter(torch.tensor(0.5)) if options.attention_mass else None

    def forward(self, features: Tensor) -> Prediction:
        """Return the activity logits, the ego logits and the attention for backbone features, (B, C, T, H, W).

        The attention, (B, S, T, H, W), sums to 1 over the slots. The ego logits are None if there are no ego
        classes.
        """
        features = self.dropout(features).relu()
        tokens = self.token_in(self.token_norm(features).movedim(1, -1).flatten(1, 3)).relu()
        tokens = self.token_mlp(tokens + self.position(self._coordinates(features)))
        pooled = None
        if self.config.labels.ego_classes:
            pooled = self.ego_norm(features).movedim(1, -1).mean((1, 2, 3), dtype=torch.float32)
        # The rest is cheap, and rounding it to half precision would cause ties among the scores.
        with torch.autocast(devices.autocast_device_type(features), enabled=False):
            activities, attention = self._attend(tokens.float())
            ego = None if pooled is None else self.ego_out(self.dropout(self.ego_in(pooled)).relu())
        return Prediction(activities, ego, attention.unflatten(2, features.shape[2:]))

    @property
    def loss_weights(self) -> dict[str, float]:
        """Return the config's weight for each of Action-slot's four loss terms, by name."""
        return {term: getattr(self.config.loss, term) for term in TERMS}

    def losses(self, prediction: Prediction, targets: Targets, columns: Tensor, progress: float) -> Losses:
        """Return the totals and counts of Action-slot's four unweighted loss terms, for the classes in `columns`."""
        frames, enlarge = self.config.input.frames, self.config.loss.enlarge_attention
        options = self.activity_options(progress)
        return action_slot_losses(prediction, targets, columns, frames=frames, enlarge=enlarge, **options)

    def row_names(self) -> dict[str, list[str]]:
        """Return the class or part name of each row of the slot tensors and the bias, by state dict key."""
        slot_rows = {f"slots.{key}": names for key, names in self.slots.row_names.items()}
        return slot_rows | {"bias": list(self.config.labels.outputs)}

    def _coordinates(self, features: Tensor) -> Tensor:
        """Return the position features of every token on the grid of `features`, (N, 6 + 6 * octaves).

        They are the time, row and column from 0 to 1, one minus each of those, and optionally their sines and
        cosines.
        """
        axes = [torch.linspace(0, 1, steps, device=features.device) for steps in features.shape[2:]]
        grid = torch.cartesian_prod(*axes)
        waves = [wave(math.pi * 2**octave * grid) for octave in range(self.octaves) for wave in (torch.sin, torch.cos)]
        return torch.cat([grid, 1 - grid, *waves], -1)

    def _attend(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Run slot attention over `tokens`, (B, N, D), and return the logits, (B, K), and the attention, (B, S, N).

        Keys and values are linear in the tokens, so it is equivalent and cheaper to apply their layers to the S
        slots rather than to the N tokens.
        """
        slots, weights = self.slots()
        queries = self.query(slots) * tokens.shape[-1] ** -0.5
        affinity = nn.functional.linear(tokens, queries @ self.key.weight, queries @ self.key.bias)
        attention = affinity.softmax(-1).transpose(1, 2) + 1e-8
        mass = attention.sum(-1, keepdim=True)
        slot_features = self.value((attention @ tokens / mass)[:, :-1])
        slot_features = self.dropout(slot_features + self.slot_mlp(slot_features)).relu()
        logits = (slot_features * weights).sum(-1) + self.bias
        if self.mass_gain is not None:
            logits = logits + self.mass_gain * (mass[:, :-1, 0] * len(slots) / tokens.shape[1]).log()
        return logits, attention


def _mlp(width: int) -> nn.Sequential:
    """Build a two-layer MLP that starts with LayerNorm and has `width` features throughout."""
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, width))
