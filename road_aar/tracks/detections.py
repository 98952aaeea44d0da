"""The table that holds one frame's detections, with a row for each.

Lengths are in widths of the frame, from its centre, with y downward. So they do not depend on the frame's size, or on
how much of its top and bottom was cut off.
"""

import numpy as np

X, BOTTOM, WIDTH, HEIGHT, SCORE, KIND = range(6)  # X is the box's centre
COLOUR = slice(6, 9)  # the mean RGB of the box's middle, from 0 to 1
COLUMNS = 9

CAR, TWO_WHEELER, PEDESTRIAN, SIGN = KINDS = range(4)  # traffic lights and stop signs are a hint of a junction


def with_colours(table: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Fills in the colours of a table's boxes from their frame, (height, width, 3) uint8."""
    height, width = frame.shape[:2]
    for row, (x, bottom, wide, high) in zip(table, (width * table[:, :SCORE]).tolist(), strict=True):
        columns = np.clip([width / 2 + x - wide / 4, width / 2 + x + wide / 4], 0, width - 1).astype(int)
        rows = np.clip([height / 2 + bottom - 0.75 * high, height / 2 + bottom - 0.25 * high], 0, height - 1).astype(
            int
        )
        row[COLOUR] = frame[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1].mean((0, 1)) / 255
    return table


def mirrored_table(table: np.ndarray) -> np.ndarray:
    return table * np.where(np.arange(COLUMNS) == X, -1, 1).astype(np.float32)


def is_brighter_on_the_right(frame: np.ndarray) -> bool:
    """Such frames are mirrored before they are measured, so that mirrored footage gives exactly mirrored results."""
    half = frame.shape[1] // 2
    return bool(frame[::4, :half].sum() < frame[::4, -half:].sum())
