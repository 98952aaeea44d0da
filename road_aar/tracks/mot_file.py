"""A reader for tracks that the user supplies in MOTChallenge's text format. See docs/tracks.md."""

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
from road_aar.tracks.track_table import Tracks, assemble_tracks

_LAYOUT = "frame, id, left, top, width, height, confidence, class"
_FRAME, _ID, _LEFT, _TOP, _BOX_WIDTH, _BOX_HEIGHT, _CONFIDENCE, _CLASS = range(8)
# MOTChallenge's classes, of which 8 to 13 are not road users. 14 is our own addition.
_KINDS = dict.fromkeys((1, 7), PEDESTRIAN) | dict.fromkeys((2, 4, 5, 6), TWO_WHEELER) | {3: CAR, 14: SIGN}
_MAX_OUTSIDE_SHARE = 0.02  # Some boxes may lie outside, as a tracker can follow an agent past the frame's edge.


class GivenTracks:
    """The tracks of a user's MOTChallenge file, which take the place of the built-in detector and tracker."""

    def __init__(self, path: Path) -> None:
        """Read and validate the file, keeping only road users and signs. A malformed file raises a `UserError`."""
        self.path = path
        rows = []
        for number, line in enumerate(read_text(path).splitlines(), start=1):
            cells = _split_line(line)
            if any(cells) and not cells[0].lower().startswith(("#", "frame")):
                try:
                    rows.append(_parse_row(cells))
                except UserError as error:
                    raise UserError(f"{path}, line {number}: {error}") from error
        if not rows:
            raise UserError(f"{path} lists no box. Each line is {_LAYOUT}.")
        table = np.array(rows)
        if len(np.unique(table[:, [_FRAME, _ID]], axis=0)) < len(table):
            raise UserError(f"{path} has two boxes with one id in one frame. Give each track an id of its own.")
        if table[:, _BOX_HEIGHT].max() <= 1:
            raise UserError(f"{path} has no box over one pixel high. Give the boxes in pixels.")
        self._last_frame = int(table[:, _FRAME].max())
        table = table[np.isin(table[:, _CLASS], list(_KINDS))]
        self._table = table[np.argsort(table[:, _FRAME], kind="stable")]

    def require_within(self, frame_count: int, size: tuple[int, int]) -> None:
        """Raise a `UserError` unless the tracks fit footage of `frame_count` frames and the height and width `size`.

        Tracks of other footage, or of a copy at a higher resolution, would give wrong activities.
        """
        if (self._table[:, [_TOP, _LEFT]] >= size).any(1).sum() > _MAX_OUTSIDE_SHARE * len(self._table):
            raise UserError(f"{self.path} has boxes outside the footage's {size[0]}x{size[1]} pixels.")
        if self._last_frame > frame_count:
            raise UserError(f"{self.path} reaches frame {self._last_frame}, but the footage has {frame_count} frames.")

    def at(self, positions: np.ndarray, frames: Sequence[np.ndarray], scale: PixelScale) -> Tracks:
        """Return the file's tracks in the frames at `positions`, which are frame indices that count from 0.

        `frames` are the images at those positions, which supply the boxes' colours and the camera's motion. `scale`
        converts the file's pixels to detection coordinates.
        """
        bounds = np.searchsorted(self._table[:, _FRAME], [positions + 1, positions + 2]).T
        parts = [self._table[first:after] for first, after in bounds]
        ids = np.unique(np.concatenate(parts)[:, _ID])
        rows, detections = np.full((len(ids), len(parts)), -1), []
        for step, part in enumerate(parts):
            rows[np.searchsorted(ids, part[:, _ID]), step] = np.arange(len(part))
            corners = np.hstack(
                [part[:, _LEFT:_BOX_WIDTH], part[:, _LEFT:_BOX_WIDTH] + part[:, _BOX_WIDTH:_CONFIDENCE]]
            )
            table = np.zeros((len(part), COLUMNS), np.float32)
            table[:, :SCORE] = scale.from_pixels(corners.clip(scale.box[:2] * 2, scale.box[2:] * 2))
            table[:, SCORE], table[:, KIND] = 1, [_KINDS[each] for each in part[:, _CLASS].astype(int).tolist()]
            rows[np.searchsorted(ids, part[table[:, HEIGHT] * table[:, WIDTH] == 0, _ID]), step] = -1  # out of view
            detections.append(with_colours(table, frames[step]))
        return assemble_tracks(rows, detections, camera_motion(frames, detections))


def _split_line(line: str) -> list[str]:
    """Split a line of the file into stripped cells, at commas, semicolons or tabs.

    A spreadsheet that separates cells by semicolons or tabs may write decimal commas, which become points here.
    """
    separator = max(";\t,", key=lambda each: min(line.count(each), _CLASS))
    return [cell.strip().strip('"').strip(",").replace(",", ".") for cell in line.split(separator)]


def _parse_row(cells: list[str]) -> list[float]:
    """Return a line's first eight cells as numbers, or raise a `UserError` that says which one is invalid."""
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
    if min(row[_BOX_WIDTH], row[_BOX_HEIGHT]) <= 0:
        raise UserError("the box's width and height must be over 0.")
    if row[_CLASS] not in range(1, max(_KINDS) + 1):
        raise UserError(
            f"the class is {row[_CLASS]:g}, but must be from 1 to 14: for example 1 for a pedestrian, 3 for a car, "
            "bus or truck, 4 for a two-wheeler with its rider, and 14 for a traffic light or stop sign."
        )
    return row
