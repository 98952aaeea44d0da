"""Raw events, and their conversion to histograms (section 3.1 of the paper)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

OFF, ON = 0, 1  # polarities, and the channels of a histogram


class Events(NamedTuple):
    """A list of events as four integer arrays of equal length.

    `t` is the time in microseconds, `x` and `y` are the pixel's column and row, and `p` is the polarity, OFF or ON.
    """

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray

    def where(self, mask: np.ndarray) -> Events:
        """Return the events that the boolean `mask` selects."""
        return Events(*(values[mask] for values in self))


def histogram(events: Events, bins: int, size: tuple[int, int], span: tuple[int, int] | None = None) -> Tensor:
    """Count the events per time bin, polarity and pixel, and return (bins, 2, height, width) float32.

    The bins divide `span`, in microseconds, which by default runs from the first event to the last. An event exactly
    at its end goes in the last bin. An event outside `span` or `size` raises a `ValueError`.
    """
    t, x, y, p = (np.asarray(values).astype(np.int64) for values in events)
    start, end = span or ((t.min(), t.max()) if len(t) else (0, 0))
    for name, values, low, high in (
        ("t", t, start, end),
        ("x", x, 0, size[1] - 1),
        ("y", y, 0, size[0] - 1),
        ("p", p, 0, 1),
    ):
        if len(outside := values[(values < low) | (values > high)]):
            raise ValueError(f"an event has {name} = {outside[0]}, outside {low} to {high}")
    step = np.minimum((t - start) * bins // max(1, end - start), bins - 1)
    cells = torch.from_numpy(((step * 2 + p) * size[0] + y) * size[1] + x)
    return torch.zeros(bins * 2 * size[0] * size[1]).index_add_(0, cells, torch.ones(len(cells))).view(bins, 2, *size)


def resized(frames: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize histograms, (T, 2, H, W), to the height and width `size`. Counts may become fractions.

    The interpolation is bilinear with aligned corners, as in the training code that the paper adopts.
    """
    return frames if frames.shape[2:] == size else F.interpolate(frames, size, mode="bilinear", align_corners=True)
