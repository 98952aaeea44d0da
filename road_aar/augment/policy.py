"""Which augmentations a clip gets. The choice follows from the seed, the epoch and the clip's place."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from road_aar.augment.cutout import cutout
from road_aar.augment.flip import flip
from road_aar.augment.shapeaug import occlude
from road_aar.augment.targets import Targets
from road_aar.config.video import AugmentConfig
from road_aar.labels.space import TACO_LABELS, LabelSpace

_PURPOSE = 2  # keeps these draws apart from those of the clips' order and windows


type Key = tuple[int, int, int]  # the seed, the epoch, and the clip's place among the training clips


def augment(
    frames: Tensor,
    targets: Targets,
    row: int,
    moments: np.ndarray,
    settings: AugmentConfig,
    key: Key,
    label_space: LabelSpace,
) -> None:
    """Change one clip of (B, T, H, W, 3). One `key` gives one view of the clip at any size and length.

    `moments` say how far through its clip each frame is, from 0 to 1.
    """
    rng = _generator(key)
    if rng.random() < settings.flip:
        flip(frames, targets, row, label_space)
    if rng.random() < settings.cutout:
        cutout(frames, targets, row, settings.cutout_size, rng)
    if rng.random() < settings.shapes:
        occlude(frames, targets, row, moments, settings.shape_size, settings.polygons, rng)


def is_flipped(settings: AugmentConfig, key: Key) -> bool:
    """Whether `augment` flips the clip."""
    return _generator(key).random() < settings.flip


def _generator(key: Key) -> np.random.Generator:
    return np.random.default_rng([key[0], _PURPOSE, *key[1:]])


@dataclass
class AugmentedView:
    """Gives a clip's frames the augmentation that training gives them in one epoch."""

    settings: AugmentConfig
    seed: int
    epoch: int
    places: dict[str, int]  # of each clip in training, by id

    def __call__(self, clip_id: str, frames: Tensor, moments: np.ndarray) -> None:
        masks = torch.zeros(1, 0, 1, 1)
        unused = Targets(torch.zeros(1, len(TACO_LABELS.outputs)), torch.zeros(1, dtype=torch.long), masks, masks)
        key = self.seed, self.epoch, self.places[clip_id]
        augment(frames[None], unused, 0, moments, self.settings, key, TACO_LABELS)
