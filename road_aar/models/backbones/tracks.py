"""Tracks in place of pixels: a frozen detector and tracker, and then a small transformer over the tracks.

Axes: B clips, N tracks, T steps, D width.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from road_aar.models.backbones.base import Backbone, Shape
from road_aar.tracks.detections import BOTTOM, HEIGHT, KIND, KINDS, SCORE, WIDTH, X
from road_aar.tracks.detector import DEFAULT_DETECTOR, load_detector
from road_aar.tracks.from_frames import tracks_in
from road_aar.tracks.track_table import CHANNELS, MAX_TRACKS, STEPS, as_table

_WIDTH, _LAYERS, _HEADS = 128, 3, 4
_STEP_FEATURES = 25


class TrackBackbone(Backbone):
    """Its features are (B, 1 + D, views, N). Channel 0 is 1 for a track and 0 for padding.

    In evaluation there are two views, the tracks as they are and mirrored. In training there is only the first.
    """

    channels = 1 + _WIDTH
    mean, std = (0.0, 0.0, 0.0), (1 / 255, 1 / 255, 1 / 255)  # the detector takes the frames as they are
    train_blocks = 0

    def __init__(self, shape: Shape, *, detector: str = DEFAULT_DETECTOR) -> None:
        super().__init__()
        self.detector = detector
        self.stages, self.neck = nn.Sequential(_Tracking(detector)), TrackEncoder()

    def published_weights(self) -> Path:
        return load_detector(self.detector).folder

    def load_published(self, path: Path) -> None:
        """The detector is not among the model's weights. It is loaded when a frame first needs it."""


class _Tracking(nn.Module):
    def __init__(self, detector: str) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, video: Tensor) -> Tensor:
        """From (B, 3, frames, H, W) to a track table for each clip."""
        if video.is_meta:  # operations are being counted, and the detector's are not known here
            return video.new_zeros(len(video), 1 + MAX_TRACKS, STEPS, CHANNELS)
        windows, detector = video.movedim(1, -1).byte().cpu().numpy(), load_detector(self.detector)
        tables = [as_table(tracks_in(window, detector, video.device)) for window in windows]
        return torch.from_numpy(np.stack(tables)).to(video.device)


class TrackEncoder(nn.Module):
    """Each track becomes a token. The tokens then see one another, which tells one agent from a group."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Sequential(nn.Linear(2 * _STEP_FEATURES, 64), nn.GELU())  # two steps at a time
        self.pairs = nn.Sequential(nn.Linear(2 * 64, 64), nn.GELU())
        self.summary = nn.Linear(64 * (STEPS // 4 + 1) + 3 * _STEP_FEATURES, _WIDTH)
        self.camera = nn.Linear(2 * STEPS, _WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, tables: Tensor) -> Tensor:
        if self.training:
            return self._encode(tables.float())[:, :, None]
        with torch.autocast("cuda" if tables.is_cuda else "cpu", enabled=False):  # it is cheap
            return torch.stack([self._encode(view.float()) for view in (tables, mirrored(tables))], 2)

    def _encode(self, tables: Tensor) -> Tensor:
        camera, boxes = tables[:, 0, :, :2], tables[:, 1:]
        is_found = (boxes[..., SCORE] > 0).float()
        is_track = is_found.any(2)
        # Two tracks that are seen at once are two agents. Otherwise they may be the pieces of one.
        together = F.pad((is_found @ is_found.mT).clamp(max=3) / 3, (1, 0, 1, 0))
        steps, mean = _step_features(boxes, camera)
        local = self.pairs(self.steps(steps.unflatten(2, (-1, 2)).flatten(3)).unflatten(2, (-1, 2)).flatten(3))
        tokens = self.summary(torch.cat([local.flatten(2), local.amax(2), steps[:, :, 0], steps[:, :, -1], mean], 2))
        tokens = torch.cat([self.camera((4 * camera).asinh().flatten(1))[:, None], tokens], 1)
        tokens = tokens + self.mix(tokens)
        for layer in self.layers:
            tokens = layer(tokens, F.pad(is_track, (1, 0), value=True), together)
        return torch.cat([is_track[..., None].float(), self.norm(tokens[:, 1:])], 2).mT


class _Layer(nn.Module):
    """A transformer layer whose attention has a sink. A softmax alone averages, and so could not count agents."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.liking = nn.Parameter(torch.linspace(-2, 4, _HEADS))  # of each head, for tracks that are seen at once
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, _WIDTH)
        )

    def forward(self, tokens: Tensor, present: Tensor, together: Tensor) -> Tensor:
        """A track attends to the others and to the camera's token, the sink, but not to itself."""
        query, key, value = self.qkv(tokens).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        others = ~torch.eye(tokens.shape[1], dtype=torch.bool, device=tokens.device)
        others[0, 0] = True
        # Written out, since for so few tokens the fused kernel's gradient is several times as slow on a CPU.
        logits = query @ key.mT / query.shape[-1] ** 0.5 + self.liking[:, None, None] * together[:, None]
        attended = logits.masked_fill(~(present[:, None, None] & others), -1e4).softmax(3) @ value
        tokens = tokens + self.out(attended.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


def mirrored(tables: Tensor) -> Tensor:
    """The track tables of the mirrored video. The camera's shift is in the column of X."""
    return torch.cat([-tables[..., : X + 1], tables[..., X + 1 :]], -1)


def _step_features(boxes: Tensor, camera: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N, T, features), and their mean over the steps that have a detection.

    A box's offset over its height is its sideways distance, and one over its height its depth, both in agent heights.
    Neither needs a calibrated camera. A step without a detection repeats the nearest that has one.
    """
    present, order = boxes[..., SCORE] > 0, torch.arange(STEPS, device=boxes.device)
    before = torch.where(present, order, -99).cummax(2).values
    after = torch.where(present, order, 99).flip(2).cummin(2).values.flip(2)
    nearest = torch.where(order - before <= after - order, before, after).clamp(0, STEPS - 1)
    with_camera = torch.cat([boxes, camera[:, None].expand(*boxes.shape[:3], 2)], 3)
    filled = with_camera.gather(2, nearest[..., None].expand_as(with_camera))
    x, bottom, width, height = (filled[..., each] for each in (X, BOTTOM, WIDTH, HEIGHT))
    height, shift, zoom = height.clamp(min=2e-3), filled[..., -2], filled[..., -1]
    weights = (present / present.sum(2, keepdim=True).clamp(min=1))[..., None]
    steady = x - shift  # where it would be if the camera had not turned
    moving = torch.stack(
        [x / height / 3, steady / height / 3, 0.15 / height, 3 * height.log() - 3 * zoom, 5 * steady], 3
    )
    change = moving - (weights * moving).sum(2, keepdim=True)
    step = 4 * torch.diff(moving[..., [0, 2, 4]], dim=2, prepend=moving[:, :, :1, [0, 2, 4]])
    at_edge = x.abs() + width / 2 > 0.49
    plain = [
        present,
        2 * boxes[..., SCORE] - 1,
        3 * x,
        8 * bottom,
        height.log() + 3,
        (width.clamp(min=1e-3) / height).log(),
        at_edge,
        bottom / height,
    ]
    ego = 4 * camera[:, None].expand(*boxes.shape[:3], 2)
    kinds = F.one_hot(filled[..., KIND].long(), len(KINDS))
    features = torch.cat([torch.stack(plain, 3), kinds, torch.cat([moving[..., :3], change, step, ego], 3).asinh()], 3)
    return features, (weights * features).sum(2)
