"""ShapeAug for video: plain shapes of random colours pass in front of the scene."""

import numpy as np
import torch
from torch import Tensor

from road_aar.augment.shapes import Shapes, covered, simulate, spans
from road_aar.augment.targets import MASK_EVERY, Targets
from road_aar.runtime.devices import upload

_HEIGHT = 256  # of the frame that shapes are simulated in, so that they are the same at any size
_STEPS = 16  # that a clip lasts


def occlude(
    frames: Tensor,
    targets: Targets,
    clip: int,
    moments: np.ndarray,
    share: float,
    polygons: bool,
    rng: np.random.Generator,
) -> None:
    """Cover parts of one clip of (B, T, H, W, 3), and leave them out of the background loss.

    `moments` say how far through its clip each frame is, from 0 to 1. A shape spans at most `share` of the height.
    """
    height, width = frames.shape[2:4]
    frame = _HEIGHT, _HEIGHT * width / height
    poses = simulate(Shapes(share * _HEIGHT, share * _HEIGHT / 10, polygons), 1, frame, _STEPS * moments, rng)
    first, after = spans(poses, frame, (height, width), frames.device)
    colours = upload(poses.colour[0].astype(np.uint8), frames.device).repeat(1, 1, width)
    rows = frames[clip].flatten(2)  # whole rows vectorise, as three channels do not
    for shape in np.flatnonzero(poses.radii[0, 0, :, 0]).tolist():
        cover = covered(3 * first[:, :, shape, None], 3 * after[:, :, shape, None], 3 * width)[0]
        torch.where(cover, colours[:, shape, None], rows, out=rows)
    if targets.known.shape[1]:
        size = targets.known.shape[2], targets.known.shape[3]
        targets.known[clip] *= ~covered(*spans(poses, frame, size, frames.device), size[1])[0, ::MASK_EVERY]
