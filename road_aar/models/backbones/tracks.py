"""A backbone that works on tracks instead of pixels: a frozen detector and tracker, followed by a small transformer.

Axes: B clips, V thresholds on the detections' scores, N tracks, T steps, D width.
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
from road_aar.runtime import devices
from road_aar.tracks.detections import COLUMNS, SCORE
from road_aar.tracks.detector import DEFAULT_DETECTOR, load_detector
from road_aar.tracks.from_frames import tracks_in
from road_aar.tracks.track_table import MAX_TRACKS, STEPS, Tracks, as_table

_WIDTH, _LAYERS, _HEADS = 128, 3, 4
# A low score threshold finds distant agents but detects near ones twice. A high threshold does the opposite.
_THRESHOLDS = (0.5, 0.3, 0.7)


class TrackBackbone(Backbone):
    """A backbone that detects and tracks the road users in a clip, and encodes each track as a feature vector.

    Its features are (B, 1 + D, V, sides, N). Channel 0 is 1 for a real track and 0 for padding. In evaluation mode
    there are two sides: the original tracks and their mirror image. In training mode there is only the original.
    """

    channels = 1 + _WIDTH
    mean, std = (0.0, 0.0, 0.0), (1 / 255, 1 / 255, 1 / 255)  # the detector needs raw pixel values, from 0 to 255
    train_blocks = 0

    def __init__(self, shape: Shape, *, detector: str = DEFAULT_DETECTOR) -> None:
        super().__init__()
        self.detector = detector
        self.stages, self.neck = nn.Sequential(Tracking(detector)), TrackEncoder()

    def published_weights(self) -> Path:
        """Load the detector, downloading it if necessary, and return the folder that holds its files."""
        return load_detector(self.detector).folder

    def load_published(self, path: Path) -> None:
        """Do nothing. The detector is not among the model's weights, and is loaded when it is first needed."""


class Tracking(nn.Module):
    """A stage that detects road users, and links them into tracks once for each threshold on the detections' scores."""

    thresholds: Tensor

    def __init__(self, detector: str) -> None:
        super().__init__()
        self.detector = detector
        self.register_buffer("thresholds", torch.tensor(_THRESHOLDS))

    def forward(self, video: Tensor) -> Tensor:
        """Return the track tables, (B, V, 1 + N, T, columns), of a batch of video, (B, 3, frames, H, W).

        The pixel values must range from 0 to 255. Row 0 of each table holds the camera's motion.
        """
        if video.is_meta:  # a meta tensor means that operations are being counted, which leaves out the detector
            return video.new_zeros(len(video), len(self.thresholds), 1 + MAX_TRACKS, STEPS, COLUMNS)
        windows = video.movedim(1, -1).byte().cpu().numpy()
        tables = [list(map(as_table, self.tracks_in(window))) for window in windows]
        return torch.from_numpy(np.array(tables)).to(video.device)

    def tracks_in(self, window: np.ndarray) -> list[Tracks]:
        """Detect and track road users in a uint8 window, (frames, H, W, 3), and return one `Tracks` per threshold."""
        return tracks_in(window, load_detector(self.detector), self.thresholds.tolist(), self.thresholds.device)


class TrackEncoder(nn.Module):
    """A small transformer that encodes each track as one token.

    The tokens attend to one another, which lets the model tell a single agent from a group.
    """

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(2 * STEP_FEATURES, 64), nn.GELU())  # embeds two steps at a time
        self.pairs = nn.Sequential(nn.Linear(2 * 64, 64), nn.GELU())
        self.summary = nn.Linear(64 * (STEPS // 4 + 1) + 3 * STEP_FEATURES, _WIDTH)
        self.camera = nn.Linear(2 * STEPS, _WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))
        self.affinity = nn.Sequential(nn.Linear(PAIR_FEATURES, 16), nn.ReLU(), nn.Linear(16, _LAYERS * _HEADS))
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, tables: Tensor) -> Tensor:
        """Encode track tables, (B, V, 1 + N, T, columns), as features, (B, 1 + D, V, sides, N).

        Evaluation mode also encodes the mirrored tracks, as a second side.
        """
        flat_tables = tables.flatten(0, 1).float()
        if self.training:
            sides = self._encode(flat_tables)[:, :, None]
        else:
            with torch.autocast(devices.autocast_device_type(tables), enabled=False):  # float32 costs little here
                sides = torch.stack([self._encode(flat_tables), self._encode(mirrored(flat_tables))], 2)
        return sides.unflatten(0, tables.shape[:2]).transpose(1, 2)

    def _encode(self, tables: Tensor) -> Tensor:
        """Encode a flat batch of track tables, (B * V, 1 + N, T, columns), as features, (B * V, 1 + D, N).

        Channel 0 of the result is 1 for a real track and 0 for padding.
        """
        camera, boxes = tables[:, 0, :, :2], tables[:, 1:]
        is_track = (boxes[..., SCORE] > 0).any(2)
        steps, mean = step_features(boxes, camera)
        local = self.pairs(self.steps(steps.unflatten(2, (-1, 2)).flatten(3)).unflatten(2, (-1, 2)).flatten(3))
        tokens = self.summary(torch.cat([local.flatten(2), local.amax(2), steps[:, :, 0], steps[:, :, -1], mean], 2))
        tokens = torch.cat([self.camera((4 * camera).asinh().flatten(1))[:, None], tokens], 1)
        tokens = tokens + self.mix(tokens)
        with torch.autocast(devices.autocast_device_type(tables), enabled=False):
            pairs = pair_features(boxes, camera)
        # A track attends to the other tracks, and to the camera's token, which comes first.
        is_other = is_track[:, None] & ~torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
        biases = F.pad(4 * self.affinity(pairs).movedim(3, 1), (1, 0, 1, 0))
        may_attend = F.pad(torch.cat([is_track[:, None], is_other], 1), (1, 0), value=True)
        for layer, bias in zip(
            self.layers, biases.masked_fill(~may_attend[:, None], -1e4).split(_HEADS, 1), strict=True
        ):
            tokens = layer(tokens, bias)
        return torch.cat([is_track[..., None].float(), self.norm(tokens[:, 1:])], 2).mT


class _Layer(nn.Module):
    """A transformer layer for the tracks, in which the camera's token serves as an attention sink.

    A softmax over the tracks alone would only average them, and so could not count agents.
    """

    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, _WIDTH)
        )

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        """Apply self-attention and the MLP to `tokens`, (B, 1 + N, D), and return the same shape.

        `bias`, (B, heads, 1 + N, 1 + N), is added to the attention logits.
        """
        query, key, value = self.qkv(tokens).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        # Attention is written out because, for so few tokens, the fused kernel's backward pass is several times as slow
        # on a CPU.
        attended = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(3) @ value
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)
