"""A window's tracks as one array of a fixed shape, which is what the model reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from road_aar.tracks.detections import COLUMNS, HEIGHT, KIND, SCORE, SIGN, X
from road_aar.tracks.tracker import link

MAX_TRACKS, STEPS = 47, 16
CHANNELS = KIND + 1  # a detection's columns, without its colour
_MOST_SIGNS = 3


class Tracks(NamedTuple):
    boxes: np.ndarray  # (tracks, frames, CHANNELS); all 0 where a track has no detection
    rows: np.ndarray  # (tracks, frames): where each detection is in its frame's table, or -1
    motion: np.ndarray  # (frames, 2), as `camera_motion` gives it


def follow(detections: Sequence[np.ndarray], motion: np.ndarray) -> Tracks:
    return tracks_from(link(detections, motion), detections, motion)


def tracks_from(rows: np.ndarray, detections: Sequence[np.ndarray], motion: np.ndarray) -> Tracks:
    """Keeps the tracks that matter most: those that are long, near and moving."""
    starts = np.cumsum([0, *map(len, detections)])
    every_row = np.concatenate([*detections, np.zeros((1, COLUMNS), np.float32)])
    boxes = every_row[np.where(rows >= 0, rows + starts[:-1], -1), :CHANNELS]
    present = rows >= 0
    steady = boxes[..., X] - motion[:, 0].cumsum()
    travel = np.where(present, steady, -9).max(1, initial=-9) - np.where(present, steady, 9).min(1, initial=9)
    weight = boxes[..., SCORE].sum(1) * np.sqrt(boxes[..., HEIGHT].max(1, initial=0)) * (0.1 + travel)
    order = np.argsort(-weight, kind="stable")
    is_sign = boxes[order, :, KIND].max(1, initial=0) == SIGN
    is_glimpse = (present.sum(1) < 2)[order] & (boxes[order, :, HEIGHT].max(1, initial=0) < 0.05)
    order = order[~is_glimpse & ~(is_sign & (is_sign.cumsum() > _MOST_SIGNS))][:MAX_TRACKS]
    return Tracks(boxes[order], rows[order], motion)


def as_table(tracks: Tracks) -> np.ndarray:
    """(1 + MAX_TRACKS, STEPS, CHANNELS) float32, for any number of frames.

    Row 0 is the camera: its shift and its log zoom since the first frame. The other rows are the tracks, then zeros.
    """
    frames = len(tracks.motion)
    first = np.arange(STEPS) * frames // STEPS
    last = np.maximum(first, (np.arange(STEPS) + 1) * frames // STEPS - 1)
    table = np.zeros((1 + MAX_TRACKS, STEPS, CHANNELS), np.float32)
    table[0, :, :2] = tracks.motion.cumsum(0)[first]
    at_first = tracks.boxes[:, first]
    table[1 : 1 + len(at_first)] = np.where(at_first[..., SCORE, None] > 0, at_first, tracks.boxes[:, last])
    return table
