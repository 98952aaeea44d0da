"""Between a detection's lengths, which are in widths from the centre, and the pixels of the stored footage."""

from typing import NamedTuple

import numpy as np

from road_aar.tracks.detections import BOTTOM, HEIGHT, WIDTH, X


class PixelScale(NamedTuple):
    box: tuple[int, int, int, int]  # left, top, right and bottom of the stored frame's part that the model sees
    rows_per_width: float  # the box's width, unless the pixels are not square or the frame was stretched

    def to_pixels(self, boxes: np.ndarray) -> np.ndarray:
        """From detections to (N, 4): left, top, right and bottom."""
        x, bottom, wide, high = boxes[:, [X, BOTTOM, WIDTH, HEIGHT]].T
        return np.stack([x - wide / 2, bottom - high, x + wide / 2, bottom], 1) * self._scale + self._centre

    def from_pixels(self, corners: np.ndarray) -> np.ndarray:
        """The reverse, to the first four columns of a detection."""
        left, top, right, bottom = ((corners - self._centre) / self._scale).T
        return np.stack([(left + right) / 2, bottom, right - left, bottom - top], 1)

    def to_frame(self, corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """From stored pixels, (..., 4), to those of the frame as it is read at `size`, its height and width."""
        return (corners - self._centre) / self._scale * size[1] + np.array([size[1], size[0]] * 2) / 2

    @property
    def _scale(self) -> np.ndarray:
        return np.array([self.box[2] - self.box[0], self.rows_per_width] * 2)

    @property
    def _centre(self) -> np.ndarray:
        return np.tile(np.reshape(self.box, (2, 2)).mean(0), 2)
