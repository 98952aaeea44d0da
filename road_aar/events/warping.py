"""Moving histograms, and their boxes with them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def warped(batch: Tensor, matrices: np.ndarray, shifts: np.ndarray) -> Tensor:
    """Each pixel of (B, T, 2, H, W) takes the one nearest to matrix @ (x, y) + shift, counted from the centre."""
    half = np.array(batch.shape[:2:-1]) / 2
    theta = np.concatenate([matrices * half, shifts[..., None]], -1) / half[:, None]
    planes = batch.flatten(1, 2)
    grid = F.affine_grid(torch.from_numpy(theta).to(batch), list(planes.shape), align_corners=False)
    return F.grid_sample(planes, grid, mode="nearest", align_corners=False).view_as(batch)


@dataclass
class ZoomFlip:
    """The geometric baseline for detection, with RVT's ranges: in by up to 1.5 or, one time in five, out by up to 1.2.

    It takes a batch and each sample's boxes, (n, 5): left, top, right, bottom and class. It returns both, with the
    boxes cut to the frame.
    """

    zoom: float = 0.8
    flip: float = 0.5

    def __call__(
        self, batch: Tensor, boxes: list[np.ndarray], rng: np.random.Generator
    ) -> tuple[Tensor, list[np.ndarray]]:
        count, half = len(batch), np.array(batch.shape[:2:-1]) / 2
        zooms = np.where(rng.random(count) < 0.8, rng.uniform(1, 1.5, count), 1 / rng.uniform(1, 1.2, count))
        factors = np.where(rng.random(count) < self.zoom, zooms, 1)[:, None]
        shifts = rng.uniform(-1, 1, (count, 2)) * half * abs(1 - 1 / factors)
        scales = factors * np.stack([np.where(rng.random(count) < self.flip, -1, 1), np.ones(count)], 1)
        moved = []
        for own, scale, shift in zip(boxes, scales, shifts, strict=True):
            corners = np.sort((own[:, :4].reshape(-1, 2, 2) - half - shift) * scale + half, 1).clip(0, 2 * half)
            moved.append(np.hstack([corners.reshape(-1, 4), own[:, 4:]])[(corners[:, 1] - corners[:, 0]).min(1) >= 2])
        return warped(batch, np.eye(2) / scales[:, None], shifts), moved
