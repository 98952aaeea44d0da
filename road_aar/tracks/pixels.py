"""Conversion between detection coordinates, in frame widths from the centre, and the pixels of the stored footage."""

from typing import NamedTuple

import numpy as np

from road_aar.tracks.detections import BOTTOM, HEIGHT, WIDTH, X


class PixelScale(NamedTuple):
    """The mapping between detection coordinates and the pixels of one piece of stored footage."""

    box: tuple[int, int, int, int]  # the crop that the model sees: left, top, right and bottom in stored pixels
    # The stored pixel rows in one vertical unit of detection coordinates. This equals the crop's width, unless the
    # pixels are not square or the frame was stretched.
    rows_per_width: float

    def to_pixels(self, boxes: np.ndarray) -> np.ndarray:
        """Convert rows of a detection table to boxes, (N, 4): left, top, right and bottom in stored pixels."""
        x, bottom, width, height = boxes[:, [X, BOTTOM, WIDTH, HEIGHT]].T
        return np.stack([x - width / 2, bottom - height, x + width / 2, bottom], 1) * self._scale + self._centre

    def from_pixels(self, corners: np.ndarray) -> np.ndarray:
        """Convert boxes of left, top, right and bottom in stored pixels, (N, 4), to detection coordinates, (N, 4).

        The result is the first four columns of a detection table: X, BOTTOM, WIDTH and HEIGHT.
        """
        left, top, right, bottom = ((corners - self._centre) / self._scale).T
        return np.stack([(left + right) / 2, bottom, right - left, bottom - top], 1)

    def to_frame(self, corners: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Convert boxes, (..., 4), from stored pixels to the pixels of the frame as read at the height and width
        `size`.
        """
        return (corners - self._centre) / self._scale * size[1] + np.array([size[1], size[0]] * 2) / 2

    @property
    def _scale(self) -> np.ndarray:
        """Return the stored pixels per unit of detection coordinates, for left, top, right and bottom: (4,)."""
        return np.array([self.box[2] - self.box[0], self.rows_per_width] * 2)

    @property
    def _centre(self) -> np.ndarray:
        """Return the crop's centre in stored pixels, repeated to match a box: (x, y, x, y)."""
        return np.tile(np.reshape(self.box, (2, 2)).mean(0), 2)
