"""Tracks that a user has already, in MOTChallenge's text format. See docs/tracks.md."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from road_aar.errors import UserError
from road_aar.storage.files import read_text
from road_aar.tracks.camera_motion import camera_motion
from road_aar.tracks.detections import (
    CAR,
    COLUMNS,
    HEIGHT,
    KIND,
    PEDESTRIAN,
    SCORE,
    SIGN,
    TWO_WHEELER,
    WIDTH,
    with_colours,
)
from road_aar.tracks.pixels import PixelScale
from road_aar.tracks.track_table import Tracks, tracks_from

_LAYOUT = "frame, id, left, top, width, height, confidence, class"
_FRAME, _ID, _LEFT, _TOP, _WIDE, _HIGH, _CONFIDENCE, _CLASS = range(8)
# MOTChallenge's classes, of which 8 to 13 are not road users. 14 is our own addition.
_KINDS = dict.fromkeys((1, 7), PEDESTRIAN) | dict.fromkeys((2, 4, 5, 6), TWO_WHEELER) | {3: CAR, 14: SIGN}
_MOST_OUTSIDE = 0.02  # of the boxes. A tracker may follow an agent a little way past the edge


class GivenTracks:
    def __init__(self, path: Path) -> None:
        self.path = path
        rows = []
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            cells = _cells(line)
            if any(cells) and not cells[0].lower().startswith(("#", "frame")):
                try:
                    rows.append(_row(cells))
                except UserError as error:
                    raise UserError(f"{path}, line {number}: {error}") from error
        if not rows:
            raise UserError(f"{path} lists no box. Each line is {_LAYOUT}.")
        table = np.array(rows)
        if len(np.unique(table[:, [_FRAME, _ID]], axis=0)) < len(table):
            raise UserError(f"{path} has two boxes with one id in one frame. Give each track an id of its own.")
        if table[:, _HIGH].max() <= 1:
            raise UserError(f"{path} has no box over one pixel high. Give the boxes in pixels.")
        self._last_frame = int(table[:, _FRAME].max())
        table = table[np.isin(table[:, _CLASS], list(_KINDS))]
        self._table = table[np.argsort(table[:, _FRAME], kind="stable")]

    def require_within(self, frame_count: int, size: tuple[int, int]) -> None:
        """Tracks of other footage, or of a larger copy, would give wrong activities."""
        if (self._table[:, [_TOP, _LEFT]] >= size).any(1).sum() > _MOST_OUTSIDE * len(self._table):
            raise UserError(f"{self.path} has boxes outside the footage's {size[0]}x{size[1]} pixels.")
        if self._last_frame > frame_count:
            raise UserError(f"{self.path} reaches frame {self._last_frame}, but the footage has {frame_count} frames.")

    def at(self, positions: np.ndarray, frames: Sequence[np.ndarray], scale: PixelScale) -> Tracks:
        """In the frames at these positions, which count from 0. The camera's motion comes from the frames."""
        bounds = np.searchsorted(self._table[:, _FRAME], [positions + 1, positions + 2]).T
        parts = [self._table[first:after] for first, after in bounds]
        ids = np.unique(np.concatenate(parts)[:, _ID])
        rows, detections = np.full((len(ids), len(parts)), -1), []
        for step, part in enumerate(parts):
            rows[np.searchsorted(ids, part[:, _ID]), step] = np.arange(len(part))
            corners = np.hstack([part[:, _LEFT:_WIDE], part[:, _LEFT:_WIDE] + part[:, _WIDE:_CONFIDENCE]])
            table = np.zeros((len(part), COLUMNS), np.float32)
            table[:, :SCORE] = scale.from_pixels(corners.clip(scale.box[:2] * 2, scale.box[2:] * 2))
            table[:, SCORE], table[:, KIND] = 1, [_KINDS[each] for each in part[:, _CLASS].astype(int).tolist()]
            rows[np.searchsorted(ids, part[table[:, HEIGHT] * table[:, WIDTH] == 0, _ID]), step] = -1  # out of view
            detections.append(with_colours(table, frames[step]))
        return tracks_from(rows, detections, camera_motion(frames, detections))


def _cells(line: str) -> list[str]:
    """A spreadsheet may separate them by semicolons or tabs, and then write decimal commas."""
    separator = max(";\t,", key=lambda each: min(line.count(each), _CLASS))
    return [cell.strip().strip('"').strip(",").replace(",", ".") for cell in line.split(separator)]


def _row(cells: list[str]) -> list[float]:
    try:
        row = [float(cell) for cell in cells[: _CLASS + 1]]
    except ValueError:
        row = []
    if len(row) <= _CLASS or not all(map(math.isfinite, row)):
        raise UserError(f"it must start with eight numbers between commas: {_LAYOUT}.")
    if row[_FRAME] < 1 or not row[_FRAME].is_integer():
        raise UserError(f"the frame is {row[_FRAME]:g}, but frames count from 1.")
    if row[_ID] < 0:
        raise UserError("it has no track's id. Give a tracker's output, and not detections.")
    if min(row[_WIDE], row[_HIGH]) <= 0:
        raise UserError("the box's width and height must be over 0.")
    if row[_CLASS] not in range(1, max(_KINDS) + 1):
        raise UserError(
            f"the class is {row[_CLASS]:g}, but must be from 1 to 14: for example 1 for a pedestrian, 3 for a car, "
            "bus or truck, 4 for a two-wheeler with its rider, and 14 for a traffic light or stop sign."
        )
    return row
