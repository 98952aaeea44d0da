"""Frame sampling: the windows of one length that a clip offers."""

import numpy as np

from road_aar.config.video import WindowLength

MAX_WINDOWS = 50
SAMPLINGS = ("all", "middle")


def windows(frame_count: int, length: WindowLength, sampling: str = "all") -> np.ndarray:
    """Frame positions, (windows, length).

    As in Action-slot, windows span the clip at one stride and start one frame apart. `middle` is the one
    window that Action-slot tests on. A clip shorter than `length` has one window, which repeats frames.
    """
    steps, stride = np.arange(length.frames), frame_count // length.frames
    if stride == 0 or length.spread:
        return (steps * frame_count // length.frames)[None]
    count = min(MAX_WINDOWS, frame_count - (length.frames - 1) * stride)
    starts = np.arange(count) if sampling == "all" else np.array([count // 2])
    return starts[:, None] + stride * steps


def evenly_spread(choices: np.ndarray, count: int | None) -> np.ndarray:
    """At most `count` of the windows, each from the middle of its share of them. One is the middle window."""
    if count is None or count >= len(choices):
        return choices
    return choices[(2 * np.arange(count) + 1) * len(choices) // (2 * count)]
