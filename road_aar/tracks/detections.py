"""The detection table: an array of (detections, COLUMNS) that holds one frame's detections.

Coordinates are in frame widths, measured from the frame's centre, with y downward. They therefore do not depend on
the frame's size, or on how much of its top and bottom was cropped.
"""

import numpy as np

X, BOTTOM, WIDTH, HEIGHT, SCORE, KIND = range(6)  # X is the box's horizontal centre.
COLOUR = slice(6, 9)  # the mean RGB of the box's middle, from 0 to 1
COLUMNS = 9

CAR, TWO_WHEELER, PEDESTRIAN, SIGN = KINDS = range(4)  # SIGN, a traffic light or stop sign, hints at a junction.


def with_colours(table: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Fill in the table's colour columns in place, with the mean RGB of each box's middle, and return the table.

    `frame` is (height, width, 3) uint8.
    """
    height, width = frame.shape[:2]
    for row, (x, bottom, box_width, box_height) in zip(table, (width * table[:, :SCORE]).tolist(), strict=True):
        columns = np.clip([width / 2 + x - box_width / 4, width / 2 + x + box_width / 4], 0, width - 1).astype(int)
        rows = np.clip(
            [height / 2 + bottom - 0.75 * box_height, height / 2 + bottom - 0.25 * box_height], 0, height - 1
        ).astype(int)
        row[COLOUR] = frame[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1].mean((0, 1)) / 255
    return table


def mirrored_table(table: np.ndarray) -> np.ndarray:
    """Return a copy of a detection table as it would be for the horizontally flipped frame."""
    return table * np.where(np.arange(COLUMNS) == X, -1, 1).astype(np.float32)


def is_brighter_on_the_right(frame: np.ndarray) -> bool:
    """Return whether the right half of a frame is brighter than the left half.

    Callers flip such frames before they measure them, so that mirrored footage gives exactly mirrored results.
    """
    half = frame.shape[1] // 2
    return bool(frame[::4, :half].sum() < frame[::4, -half:].sum())
