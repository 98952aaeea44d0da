"""Between a detection's lengths, which are in widths from the centre, and the pixels of the stored footage."""

from typing import NamedTuple

import numpy as np

from road_aar.tracks.detections import BOTTOM, HEIGHT, WIDTH, X


class PixelScale(NamedTuple):
    height: int  # of the stored frame
    width: int
    rows_per_width: float  # equal to `width`, unless the pixels are not square or the frame was stretched

    def to_pixels(self, boxes: np.ndarray) -> np.ndarray:
        """From detections to (N, 4): left, top, right and bottom."""
        x, bottom, wide, high = boxes[:, [X, BOTTOM, WIDTH, HEIGHT]].T
        return np.stack([x - wide / 2, bottom - high, x + wide / 2, bottom], 1) * self._scale + self._centre

    def from_pixels(self, corners: np.ndarray) -> np.ndarray:
        """The reverse, to the first four columns of a detection."""
        left, top, right, bottom = ((corners - self._centre) / self._scale).T
        return np.stack([(left + right) / 2, bottom, right - left, bottom - top], 1)

    @property
    def _scale(self) -> np.ndarray:
        return np.array([self.width, self.rows_per_width] * 2)

    @property
    def _centre(self) -> np.ndarray:
        return np.array([self.width, self.height] * 2) / 2
