"""The tracks of a window, and their conversion to the fixed-shape array that the track model reads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from road_aar.tracks.detections import COLUMNS, HEIGHT, KIND, SCORE, SIGN, X
from road_aar.tracks.tracker import link

MAX_TRACKS, STEPS = 47, 16
_MAX_SIGNS = 3


class Tracks(NamedTuple):
    """The tracks of one window, most important first, with the camera's motion in it."""

    boxes: np.ndarray  # (tracks, frames, COLUMNS); all 0 where a track has no detection
    rows: np.ndarray  # (tracks, frames): each detection's row in its frame's table, or -1
    motion: np.ndarray  # (frames, 2), as `camera_motion` returns it


def build_tracks(detections: Sequence[np.ndarray], motion: np.ndarray) -> Tracks:
    """Run the tracker on each frame's detection table, and return the most important tracks.

    `motion`, (frames, 2), is the result of `camera_motion`.
    """
    return assemble_tracks(link(detections, motion), detections, motion)


def assemble_tracks(rows: np.ndarray, detections: Sequence[np.ndarray], motion: np.ndarray) -> Tracks:
    """Gather detections that are already linked into `Tracks`, and keep the `MAX_TRACKS` most important ones.

    `rows`, (tracks, frames), is each track's row in each frame's table, or -1, as `link` returns it. Tracks that are
    long, near and moving rank highest. Empty tracks are dropped, and at most three signs are kept.
    """
    starts = np.cumsum([0, *map(len, detections)])
    every_row = np.concatenate([*detections, np.zeros((1, COLUMNS), np.float32)])
    boxes = every_row[np.where(rows >= 0, rows + starts[:-1], -1)]
    present = rows >= 0
    stabilized_x = boxes[..., X] - motion[:, 0].cumsum()
    travel = np.where(present, stabilized_x, -9).max(1, initial=-9) - np.where(present, stabilized_x, 9).min(
        1, initial=9
    )
    importance = boxes[..., SCORE].sum(1) * np.sqrt(boxes[..., HEIGHT].max(1, initial=0)) * (0.1 + travel)
    order = np.argsort(-importance, kind="stable")
    is_sign = boxes[order, :, KIND].max(1, initial=0) == SIGN
    order = order[present[order].any(1) & ~(is_sign & (is_sign.cumsum() > _MAX_SIGNS))][:MAX_TRACKS]
    return Tracks(boxes[order], rows[order], motion)


def as_table(tracks: Tracks) -> np.ndarray:
    """Return tracks of any number of frames as the model's input, (1 + MAX_TRACKS, STEPS, COLUMNS) float32.

    The frames are resampled to `STEPS` time steps. Row 0 is the camera: its first two columns are the shift and the
    log zoom since the first frame. The tracks follow, and the remaining rows are zero.
    """
    table = np.zeros((1 + MAX_TRACKS, STEPS, COLUMNS), np.float32)
    table[0, :, :2] = tracks.motion.cumsum(0)[np.arange(STEPS) * len(tracks.motion) // STEPS]
    table[1 : 1 + len(tracks.boxes)] = np.take_along_axis(tracks.boxes, frames_of_steps(tracks)[..., None], 1)
    return table


def frames_of_steps(tracks: Tracks) -> np.ndarray:
    """Return the index of the frame that represents each track at each of the model's time steps: (tracks, STEPS).

    It is the first frame of the step's interval or, if the track has no detection there, the last.
    """
    frames = len(tracks.motion)
    first = np.arange(STEPS) * frames // STEPS
    last = np.maximum(first, (np.arange(STEPS) + 1) * frames // STEPS - 1)
    return np.where(tracks.rows[:, first] >= 0, first, last)
