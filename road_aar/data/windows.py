"""Frame sampling. A window is the set of frames from a clip that a model sees in one forward pass."""

import numpy as np

from road_aar.config.sections import InputConfig, WindowLength
from road_aar.data.clips import Clip
from road_aar.errors import UserError

MAX_WINDOWS = 50


def checked_sampling(sampling: str | int) -> str:
    """Validate the `windows` option, and return it as text: `all`, `middle`, or a number up to `MAX_WINDOWS`."""
    if str(sampling) not in ("all", "middle", *map(str, range(1, MAX_WINDOWS + 1))):
        raise UserError(f"windows cannot be {sampling}. Give all, middle, or a number from 1 to {MAX_WINDOWS}.")
    return str(sampling)


def windows(frame_count: int, length: WindowLength, sampling: str = "all") -> np.ndarray:
    """Return the frame positions of a clip's windows, as an integer array (windows, length.frames).

    As in Action-slot, all windows span the clip with the same stride, and start one frame apart. `sampling` selects
    among them: `all` takes up to `MAX_WINDOWS`, `middle` takes the one that Action-slot tests on, and a number takes
    that many, evenly spaced.

    With `length.spread`, or if the clip is shorter than a window, there is one window that covers the clip evenly,
    and repeats frames if it must.
    """
    steps, stride = np.arange(length.frames), frame_count // length.frames
    if stride == 0 or length.spread:
        return (steps * frame_count // length.frames)[None]
    count = min(MAX_WINDOWS, frame_count - (length.frames - 1) * stride)
    starts = np.arange(count)
    if sampling != "all":
        starts = evenly_spread(starts, 1 if sampling == "middle" else int(sampling))
    return starts[:, None] + stride * steps


def evenly_spread(choices: np.ndarray, count: int | None) -> np.ndarray:
    """Return `count` evenly spaced rows of `choices`, or all rows if `count` is None or there are too few.

    Each row is the middle of one of `count` equal sections, so a count of 1 gives the middle row.
    """
    if count is None or count >= len(choices):
        return choices
    return choices[(2 * np.arange(count) + 1) * len(choices) // (2 * count)]


def windows_of(clip: Clip, input_config: InputConfig, sampling: str = "all") -> np.ndarray:
    """Return the frame positions, (windows, frames), that a model with this input reads from `clip`."""
    return windows(len(clip.source(input_config.read_size)), input_config.window, sampling)
