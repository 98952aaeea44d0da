"""Cutout (section 3.3 of the paper; DeVries and Taylor, https://arxiv.org/abs/1708.04552)."""

import math

import numpy as np
from torch import Tensor

from road_aar.augment.targets import Targets

GREY = 115  # about every backbone's mean, which normalisation turns into Cutout's zero


def cutout(frames: Tensor, targets: Targets, clip: int, share: float, rng: np.random.Generator) -> None:
    """Cover one square in all frames of one clip of (B, T, H, W, 3), and leave it out of the background loss.

    Its side is `share` of the height. As in the original, its centre is anywhere, so it may overhang the edge.
    """
    height, width = frames.shape[2:4]
    side = round(share * height)
    top, left = (int(rng.random() * extent) - side // 2 for extent in (height, width))

    def span(start: int, extent: int, cells: int) -> slice:
        return slice(max(0, start) * cells // extent, math.ceil((start + side) * cells / extent))

    frames[clip, :, span(top, height, height), span(left, width, width)] = GREY
    rows, columns = targets.known.shape[2:]
    targets.known[clip, :, span(top, height, rows), span(left, width, columns)] = 0
