"""ShapeAug for video: simple shapes in random colours move across the frames and occlude the scene."""

import numpy as np
import torch
from torch import Tensor

from road_aar.augment.shapes import ShapeSettings, covered, simulate, spans
from road_aar.augment.targets import MASK_EVERY, Targets
from road_aar.runtime.devices import upload

_HEIGHT = 256  # shapes are simulated in a frame of this height, so that they look the same at any resolution
_STEPS = 16  # a clip lasts this many simulation steps


def occlude(
    frames: Tensor,
    targets: Targets,
    row: int,
    moments: np.ndarray,
    relative_size: float,
    polygons: bool,
    rng: np.random.Generator,
) -> None:
    """Draw moving shapes over a clip, in place, and exclude the covered pixels from the background loss.

    `frames` is the batch, (B, T, H, W, 3), and `row` is the clip's index in it. `moments`, (T,), gives each frame's
    position in the clip, from 0 to 1. A shape spans at most `relative_size` times the frame height. `polygons`
    selects the rotating polygons of ShapeAug++.
    """
    height, width = frames.shape[2:4]
    frame_size = _HEIGHT, _HEIGHT * width / height
    poses = simulate(
        ShapeSettings(relative_size * _HEIGHT, relative_size * _HEIGHT / 10, polygons),
        1,
        frame_size,
        _STEPS * moments,
        rng,
    )
    starts, stops = spans(poses, frame_size, (height, width), frames.device)
    colours = upload(poses.colour[0].astype(np.uint8), frames.device).repeat(1, 1, width)
    # Merging the width and channel axes is faster, because an innermost axis of three values does not vectorise.
    pixel_rows = frames[row].flatten(2)
    for shape in np.flatnonzero(poses.radii[0, 0, :, 0]).tolist():
        cover = covered(3 * starts[:, :, shape, None], 3 * stops[:, :, shape, None], 3 * width)[0]
        torch.where(cover, colours[:, shape, None], pixel_rows, out=pixel_rows)
    if targets.known.shape[1]:
        mask_size = targets.known.shape[2], targets.known.shape[3]
        targets.known[row] *= ~covered(*spans(poses, frame_size, mask_size, frames.device), mask_size[1])[
            0, ::MASK_EVERY
        ]
