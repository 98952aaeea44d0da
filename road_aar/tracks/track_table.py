"""A window's tracks as one array of a fixed shape, which is what the model reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from road_aar.tracks.detections import COLUMNS, HEIGHT, KIND, SCORE, SIGN, X
from road_aar.tracks.tracker import link

MAX_TRACKS, STEPS = 47, 16
_MOST_SIGNS = 3


class Tracks(NamedTuple):
    boxes: np.ndarray  # (tracks, frames, COLUMNS); all 0 where a track has no detection
    rows: np.ndarray  # (tracks, frames): where each detection is in its frame's table, or -1
    motion: np.ndarray  # (frames, 2), as `camera_motion` gives it


def follow(detections: Sequence[np.ndarray], motion: np.ndarray) -> Tracks:
    return tracks_from(link(detections, motion), detections, motion)


def tracks_from(rows: np.ndarray, detections: Sequence[np.ndarray], motion: np.ndarray) -> Tracks:
    """Keeps the tracks that matter most: those that are long, near and moving."""
    starts = np.cumsum([0, *map(len, detections)])
    every_row = np.concatenate([*detections, np.zeros((1, COLUMNS), np.float32)])
    boxes = every_row[np.where(rows >= 0, rows + starts[:-1], -1)]
    present = rows >= 0
    steady = boxes[..., X] - motion[:, 0].cumsum()
    travel = np.where(present, steady, -9).max(1, initial=-9) - np.where(present, steady, 9).min(1, initial=9)
    weight = boxes[..., SCORE].sum(1) * np.sqrt(boxes[..., HEIGHT].max(1, initial=0)) * (0.1 + travel)
    order = np.argsort(-weight, kind="stable")
    is_sign = boxes[order, :, KIND].max(1, initial=0) == SIGN
    order = order[present[order].any(1) & ~(is_sign & (is_sign.cumsum() > _MOST_SIGNS))][:MAX_TRACKS]
    return Tracks(boxes[order], rows[order], motion)


def as_table(tracks: Tracks) -> np.ndarray:
    """(1 + MAX_TRACKS, STEPS, COLUMNS) float32, for any number of frames.

    Row 0 is the camera: its shift and its log zoom since the first frame. The other rows are the tracks, then zeros.
    """
    table = np.zeros((1 + MAX_TRACKS, STEPS, COLUMNS), np.float32)
    table[0, :, :2] = tracks.motion.cumsum(0)[np.arange(STEPS) * len(tracks.motion) // STEPS]
    table[1 : 1 + len(tracks.boxes)] = np.take_along_axis(tracks.boxes, frames_of_steps(tracks)[..., None], 1)
    return table


def frames_of_steps(tracks: Tracks) -> np.ndarray:
    """(tracks, STEPS): the frame that stands for each step. It is the step's first, or if that is a miss, its last."""
    frames = len(tracks.motion)
    first = np.arange(STEPS) * frames // STEPS
    last = np.maximum(first, (np.arange(STEPS) + 1) * frames // STEPS - 1)
    return np.where(tracks.rows[:, first] >= 0, first, last)
