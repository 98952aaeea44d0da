"""Tracks in place of pixels: a frozen detector and tracker, and then a small transformer over the tracks.

Axes: B clips, V thresholds, N tracks, T steps, D width.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.models.backbones.base import Backbone, Shape
from road_aar.models.backbones.track_features import (
    PAIR_FEATURES,
    STEP_FEATURES,
    mirrored,
    pair_features,
    step_features,
)
from road_aar.tracks.detections import COLUMNS, SCORE
from road_aar.tracks.detector import DEFAULT_DETECTOR, load_detector
from road_aar.tracks.from_frames import tracks_in
from road_aar.tracks.track_table import MAX_TRACKS, STEPS, Tracks, as_table

_WIDTH, _LAYERS, _HEADS = 128, 3, 4
# A low threshold on the detections finds distant agents and doubles near ones. A high one does the opposite.
_THRESHOLDS = (0.5, 0.3, 0.7)


class TrackBackbone(Backbone):
    """Its features are (B, 1 + D, V, sides, N). Channel 0 is 1 for a track and 0 for padding.

    In evaluation there are two sides, the tracks as they are and mirrored. In training there is only the first.
    """

    channels = 1 + _WIDTH
    mean, std = (0.0, 0.0, 0.0), (1 / 255, 1 / 255, 1 / 255)  # the detector takes the frames as they are
    train_blocks = 0

    def __init__(self, shape: Shape, *, detector: str = DEFAULT_DETECTOR) -> None:
        super().__init__()
        self.detector = detector
        self.stages, self.neck = nn.Sequential(Tracking(detector)), TrackEncoder()

    def published_weights(self) -> Path:
        return load_detector(self.detector).folder

    def load_published(self, path: Path) -> None:
        """The detector is not among the model's weights. It is loaded when a frame first needs it."""


class Tracking(nn.Module):
    """Detects the road users, and follows them once for each of some thresholds on the detections' scores."""

    thresholds: Tensor

    def __init__(self, detector: str) -> None:
        super().__init__()
        self.detector = detector
        self.register_buffer("thresholds", torch.tensor(_THRESHOLDS))

    def forward(self, video: Tensor) -> Tensor:
        """From (B, 3, frames, H, W) to track tables, (B, V, 1 + N, T, columns)."""
        if video.is_meta:  # operations are being counted, and the detector's are not known here
            return video.new_zeros(len(video), len(self.thresholds), 1 + MAX_TRACKS, STEPS, COLUMNS)
        windows = video.movedim(1, -1).byte().cpu().numpy()
        tables = [list(map(as_table, self.tracks_in(window))) for window in windows]
        return torch.from_numpy(np.array(tables)).to(video.device)

    def tracks_in(self, window: np.ndarray) -> list[Tracks]:
        """From (frames, H, W, 3) uint8, for each threshold."""
        return tracks_in(window, load_detector(self.detector), self.thresholds.tolist(), self.thresholds.device)


class TrackEncoder(nn.Module):
    """Each track becomes a token. The tokens then see one another, which tells one agent from a group."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(2 * STEP_FEATURES, 64), nn.GELU())  # two steps at a time
        self.pairs = nn.Sequential(nn.Linear(2 * 64, 64), nn.GELU())
        self.summary = nn.Linear(64 * (STEPS // 4 + 1) + 3 * STEP_FEATURES, _WIDTH)
        self.camera = nn.Linear(2 * STEPS, _WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))
        self.affinity = nn.Sequential(nn.Linear(PAIR_FEATURES, 16), nn.ReLU(), nn.Linear(16, _LAYERS * _HEADS))
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, tables: Tensor) -> Tensor:
        """From (B, V, 1 + N, T, columns)."""
        each = tables.flatten(0, 1).float()
        if self.training:
            sides = self._encode(each)[:, :, None]
        else:
            with torch.autocast("cuda" if tables.is_cuda else "cpu", enabled=False):  # it is cheap
                sides = torch.stack([self._encode(each), self._encode(mirrored(each))], 2)
        return sides.unflatten(0, tables.shape[:2]).transpose(1, 2)

    def _encode(self, tables: Tensor) -> Tensor:
        camera, boxes = tables[:, 0, :, :2], tables[:, 1:]
        is_track = (boxes[..., SCORE] > 0).any(2)
        steps, mean = step_features(boxes, camera)
        local = self.pairs(self.steps(steps.unflatten(2, (-1, 2)).flatten(3)).unflatten(2, (-1, 2)).flatten(3))
        tokens = self.summary(torch.cat([local.flatten(2), local.amax(2), steps[:, :, 0], steps[:, :, -1], mean], 2))
        tokens = torch.cat([self.camera((4 * camera).asinh().flatten(1))[:, None], tokens], 1)
        tokens = tokens + self.mix(tokens)
        with torch.autocast("cuda" if tables.is_cuda else "cpu", enabled=False):
            pairs = pair_features(boxes, camera)
        # A track attends to the other tracks, and to the camera's token, which comes first.
        is_other = is_track[:, None] & ~torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
        biases = F.pad(4 * self.affinity(pairs).movedim(3, 1), (1, 0, 1, 0))
        is_seen = F.pad(torch.cat([is_track[:, None], is_other], 1), (1, 0), value=True)
        for layer, bias in zip(self.layers, biases.masked_fill(~is_seen[:, None], -1e4).split(_HEADS, 1), strict=True):
            tokens = layer(tokens, bias)
        return torch.cat([is_track[..., None].float(), self.norm(tokens[:, 1:])], 2).mT


class _Layer(nn.Module):
    """A transformer layer whose attention has a sink. A softmax alone averages, and so could not count agents."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, _WIDTH)
        )

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        """`bias` is added to the attention's logits."""
        query, key, value = self.qkv(tokens).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        # Written out, since for so few tokens the fused kernel's gradient is several times as slow on a CPU.
        attended = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(3) @ value
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)
