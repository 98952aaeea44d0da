"""The head of the track model.

Axes: B clips, D width, V thresholds on the detections' scores, N tracks, K the label space's outputs.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.config.registry import register
from road_aar.config.video import Config
from road_aar.errors import UserError
from road_aar.labels.factors import slot_parts
from road_aar.models.heads.base import Head, Prediction
from road_aar.models.heads.slot_tables import factor_matrix
from road_aar.runtime import devices

_PADDING_LOG_PROB = -30.0  # the log probability of every class for a track that is only padding


@register("head", "tracks")
class TrackHead(Head):
    """A head that classifies each track as one of the classes or none, and scores a clip by its most likely tracks."""

    # (K, parts): 1 where a class has a part, such as an agent or a route. A class's output weights are the sum of its
    # parts' weights and its own.
    factors: Tensor

    def __init__(self, config: Config, channels: int) -> None:
        super().__init__(config, channels)
        if not config.model.reads_tracks:
            raise UserError("head.kind=tracks needs model.backbone=tracks.")
        self.parts, width = slot_parts(config.labels, places=True), channels - 1
        self.register_buffer("factors", factor_matrix(self.parts), persistent=False)
        self.part_weights = nn.Parameter(0.02 * torch.randn(len(self.parts), width))
        self.own_weights = nn.Parameter(torch.zeros(len(config.labels.outputs), width))
        self.bias = nn.Parameter(torch.full((len(config.labels.outputs),), -4.0))
        self.calibration = nn.Parameter(torch.tensor([1.0, 0.0]))  # the scale and offset of the clip-level logits

    def forward(self, features: Tensor) -> Prediction:
        """Return the clips' logits, (B, K), and the tracks' log probabilities, (B, V, N, K), as a `Prediction`.

        `features` is (B, 1 + D, V, sides, N), as `TrackBackbone` returns it. A track's logits are averaged over its
        original and mirrored sides. A clip's probability for a class is the maximum over its tracks, averaged over
        the thresholds, and its logit is then calibrated.
        """
        with torch.autocast(devices.autocast_device_type(features), enabled=False):
            is_track, tokens = features[:, 0, :, 0] > 0, features[:, 1:].movedim(1, -1).float()
            weights, mirror = self.factors @ self.part_weights + self.own_weights, self.config.labels.mirror_columns
            logits, *mirrored = F.linear(tokens, weights, self.bias).unbind(2)
            if mirror and mirrored:
                logits = (logits + mirrored[0][..., mirror]) / 2
            # The softmax has an extra class for "no activity", whose logit is fixed at 0.
            track_log_probs = (
                F.pad(logits, (0, 1)).log_softmax(3)[..., :-1].masked_fill(~is_track[..., None], _PADDING_LOG_PROB)
            )
            clip_log_probs = (track_log_probs.amax(2).logsumexp(1) - math.log(track_log_probs.shape[1])).clamp(
                max=-1e-5
            )
            log_odds = clip_log_probs - (-clip_log_probs.expm1()).log()
            return Prediction(self.calibration[0] * log_odds + self.calibration[1], tracks=track_log_probs)

    def row_names(self) -> dict[str, list[str]]:
        """Return the class or part name of each row of the output weights and the bias, by state dict key."""
        classes = list(self.config.labels.outputs)
        return {"part_weights": list(self.parts), "own_weights": classes, "bias": classes}
