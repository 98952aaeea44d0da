"""Cutout (section 3.3 of the paper; DeVries and Taylor, https://arxiv.org/abs/1708.04552)."""

import math

import numpy as np
from torch import Tensor

from road_aar.augment.targets import Targets

GREY = 115  # close to the backbones' mean pixel value, so normalisation turns it into the zero that Cutout uses


def cutout(frames: Tensor, targets: Targets, row: int, relative_size: float, rng: np.random.Generator) -> None:
    """Paint one grey square over all frames of a clip, in place, and exclude the square from the background loss.

    `frames` is the batch, (B, T, H, W, 3), and `row` is the clip's index in it. The square's side is `relative_size`
    times the frame height. As in the original Cutout, its centre can be anywhere, so it may overhang the edge.
    """
    height, width = frames.shape[2:4]
    side = round(relative_size * height)
    top, left = (int(rng.random() * extent) - side // 2 for extent in (height, width))

    def span(start: int, extent: int, cells: int) -> slice:
        """Return the slice that the square covers on an axis of `extent` pixels that is divided into `cells`."""
        return slice(max(0, start) * cells // extent, math.ceil((start + side) * cells / extent))

    frames[row, :, span(top, height, height), span(left, width, width)] = GREY
    mask_height, mask_width = targets.known.shape[2:]
    targets.known[row, :, span(top, height, mask_height), span(left, width, mask_width)] = 0
