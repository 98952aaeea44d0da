"""Frame sampling: the windows of one length that a clip offers."""

import numpy as np

from road_aar.config.video import WindowLength
from road_aar.errors import UserError

MAX_WINDOWS = 50


def checked_sampling(sampling: str | int) -> str:
    """`all`, `middle`, or a number of windows as text."""
    if str(sampling) not in ("all", "middle", *map(str, range(1, MAX_WINDOWS + 1))):
        raise UserError(f"windows cannot be {sampling}. Give all, middle, or a number from 1 to {MAX_WINDOWS}.")
    return str(sampling)


def windows(frame_count: int, length: WindowLength, sampling: str = "all") -> np.ndarray:
    """Frame positions, (windows, length).

    As in Action-slot, windows span the clip at one stride and start one frame apart. `middle` is the one
    window that Action-slot tests on, and a number takes that many, evenly spread. A clip shorter than `length` has
    one window, which repeats frames.
    """
    steps, stride = np.arange(length.frames), frame_count // length.frames
    if stride == 0 or length.spread:
        return (steps * frame_count // length.frames)[None]
    count = min(MAX_WINDOWS, frame_count - (length.frames - 1) * stride)
    starts = evenly_spread(
        np.arange(count), None if sampling == "all" else 1 if sampling == "middle" else int(sampling)
    )
    return starts[:, None] + stride * steps


def evenly_spread(choices: np.ndarray, count: int | None) -> np.ndarray:
    """At most `count` of the windows, each from the middle of its share of them. One is the middle window."""
    if count is None or count >= len(choices):
        return choices
    return choices[(2 * np.arange(count) + 1) * len(choices) // (2 * count)]
