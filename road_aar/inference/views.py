"""Test-time occlusion of clips before they are scored. Torch is imported only when an occlusion is requested."""

import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from road_aar.config.sections import AugmentConfig
from road_aar.config.video import Config
from road_aar.data.clips import Clip

if TYPE_CHECKING:
    from torch import Tensor

# A view alters one clip's frames in place. It takes the clip's id, the frames, (frames, height, width, 3), and each
# frame's relative position in the clip, from 0 to 1.
View = Callable[[str, "Tensor", np.ndarray], None]

OCCLUSIONS = {
    "shapes": AugmentConfig(flip=0, cutout=0, shapes=1),
    "polygons": AugmentConfig(flip=0, cutout=0, shapes=1, polygons=True),
    "cutout": AugmentConfig(flip=0, cutout=1),
}
_TEST_SEED = 2**32  # This lies outside the range of training seeds.


def occluded(kind: str | None, clips: Sequence[Clip]) -> View | None:
    """Return a function that occludes a clip's frames in place, or None if no `kind` is given.

    `kind` is a key of `OCCLUSIONS`. The occluders are seeded by the clip's id, so every model sees the same ones.
    """
    if not kind:
        return None
    from road_aar.augment.policy import AugmentedView, Policy

    clip_seeds = {clip.id: zlib.crc32(ascii(clip.id).encode()) for clip in clips}
    return AugmentedView(Policy(Config(augment=OCCLUSIONS[kind])), _TEST_SEED, 0, clip_seeds)
