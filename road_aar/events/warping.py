"""Affine warps of event histograms, and of their boxes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def warped(batch: Tensor, matrices: np.ndarray, shifts: np.ndarray) -> Tensor:
    """Return the batch, (B, T, 2, H, W), resampled by one affine map per sample, with nearest-neighbour interpolation.

    The output pixel at (x, y) takes the input at `matrix @ (x, y) + shift`, or 0 if that is outside the frame.
    Coordinates are in pixels from the frame's centre. `matrices` is (B, 2, 2), and `shifts` is (B, 2).
    """
    half = np.array(batch.shape[:2:-1]) / 2
    theta = np.concatenate([matrices * half, shifts[..., None]], -1) / half[:, None]
    planes = batch.flatten(1, 2)
    grid = F.affine_grid(torch.from_numpy(theta).to(batch), list(planes.shape), align_corners=False)
    return F.grid_sample(planes, grid, mode="nearest", align_corners=False).view_as(batch)


@dataclass
class ZoomFlip:
    """The geometric baseline augmentation for detection: a random zoom and horizontal flip of frames and their boxes.

    `zoom` and `flip` are probabilities. The ranges are RVT's: it zooms in by up to 1.5 or, one time in five, out by
    up to 1.2.
    """

    zoom: float = 0.8
    flip: float = 0.5

    def __call__(
        self, batch: Tensor, boxes: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[Tensor, list[np.ndarray]]:
        """Return the zoomed and flipped batch, (B, T, 2, H, W), and each sample's boxes moved to match.

        A sample's boxes are (n, 5): left, top, right and bottom in pixels, and the class. They are clipped to the
        frame, and dropped if a side is then under 2 pixels.
        """
        count, half = len(batch), np.array(batch.shape[:2:-1]) / 2
        zooms = np.where(rng.random(count) < 0.8, rng.uniform(1, 1.5, count), 1 / rng.uniform(1, 1.2, count))
        factors = np.where(rng.random(count) < self.zoom, zooms, 1)[:, None]
        shifts = rng.uniform(-1, 1, (count, 2)) * half * abs(1 - 1 / factors)
        scales = factors * np.stack([np.where(rng.random(count) < self.flip, -1, 1), np.ones(count)], 1)
        moved = []
        for sample_boxes, scale, shift in zip(boxes, scales, shifts, strict=True):
            corners = np.sort((sample_boxes[:, :4].reshape(-1, 2, 2) - half - shift) * scale + half, 1).clip(
                0, 2 * half
            )
            moved.append(
                np.hstack([corners.reshape(-1, 4), sample_boxes[:, 4:]])[(corners[:, 1] - corners[:, 0]).min(1) >= 2]
            )
        return warped(batch, np.eye(2) / scales[:, None], shifts), moved
