"""The baseline head of the published results tables."""

import torch
from torch import Tensor, nn

from road_aar.config.registry import register
from road_aar.config.video import Config
from road_aar.models.heads.base import Head, Prediction
from road_aar.runtime import devices


@register("head", "pooled")
class PooledHead(Head):
    """A head that averages the features over the whole clip, and classifies the average with a linear layer."""

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__(config, channels)
        self.dropout = nn.Dropout(config.head.dropout)
        self.output = nn.Linear(channels, len(config.labels.outputs))

    def forward(self, features: Tensor) -> Prediction:
        """Average the features, (B, C, ...), over all trailing axes, and return a prediction with logits, (B, K)."""
        pooled = features.movedim(1, -1).flatten(1, -2).mean(1, dtype=torch.float32)
        # Logits in half precision would cause ties among the scores.
        with torch.autocast(devices.autocast_device_type(features), enabled=False):
            return Prediction(self.output(self.dropout(pooled)))

    def row_names(self) -> dict[str, list[str]]:
        """Return the class name of each row of the output layer's weight and bias, by state dict key."""
        return {key: list(self.config.labels.outputs) for key in ("output.weight", "output.bias")}
