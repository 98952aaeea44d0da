"""Chooses and applies a clip's augmentations. The seed, the epoch and the clip's index determine the choice."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from road_aar.augment.cutout import cutout
from road_aar.augment.flip import flip
from road_aar.augment.shapeaug import occlude
from road_aar.augment.targets import Targets
from road_aar.config.registry import register
from road_aar.config.video import Config
from road_aar.errors import UserError
from road_aar.labels.space import NO_EGO

_RANDOM_STREAM = 2  # keeps these random draws independent of those that choose the clips' order and windows


type Key = tuple[int, int, int]  # the seed, the epoch, and the clip's index among the training clips


class TrainingClip(NamedTuple):
    """The argument of an augmentation function: one clip of a batch, which the function modifies in place."""

    batch: Tensor  # (B, T, H, W, 3) uint8, on the device
    targets: Targets  # the targets of the whole batch
    row: int  # this clip's index in `batch` and in `targets`
    moments: np.ndarray  # (T,): how far through the clip each frame is, from 0 to 1
    config: Config

    @property
    def frames(self) -> Tensor:
        """Return this clip's frames, (T, H, W, 3), as a view of the batch."""
        return self.batch[self.row]


@register("augmentation", "flip")
def _flip(clip: TrainingClip, rng: np.random.Generator) -> None:
    """Mirror the clip left to right in place, with its masks and labels."""
    flip(clip.batch, clip.targets, clip.row, clip.config.labels)


@register("augmentation", "cutout")
def _cutout(clip: TrainingClip, rng: np.random.Generator) -> None:
    """Apply Cutout to the clip in place, with the square's size from the config."""
    cutout(clip.batch, clip.targets, clip.row, clip.config.augment.cutout_size, rng)


@register("augmentation", "shapes")
def _shapes(clip: TrainingClip, rng: np.random.Generator) -> None:
    """Apply ShapeAug to the clip in place: draw moving shapes over it, with their settings from the config."""
    settings = clip.config.augment
    occlude(clip.batch, clip.targets, clip.row, clip.moments, settings.shape_size, settings.polygons, rng)


class Policy:
    """The augmentations that a config asks for, each with the probability of applying it to a clip.

    They run in a fixed order: the flip, Cutout, ShapeAug, and then the plug-ins in the order of their names.
    """

    def __init__(self, config: Config) -> None:
        self.config, settings = config, config.augmentation
        built_in = {"flip": settings.flip, "cutout": settings.cutout, "shapes": settings.shapes}
        if duplicates := built_in.keys() & settings.extra:
            raise UserError(f"augment.extra is for plug-ins. Set augment.{min(duplicates)} itself.")
        probabilities = built_in | {
            name: probability for name, probability in sorted(settings.extra.items()) if probability
        }
        self._steps = [
            (probability, config.part("augmentation", name, "augment.extra"))
            for name, probability in probabilities.items()
        ]
        self._flip_probability = settings.flip
        self.only_flips = not any(probability for name, probability in probabilities.items() if name != "flip")

    def augment(self, frames: Tensor, targets: Targets, row: int, moments: np.ndarray, key: Key) -> None:
        """Apply randomly chosen augmentations, in place, to clip `row` of `frames`, (B, T, H, W, 3), and to its
        targets.

        `moments`, (T,), gives each frame's position in the clip, from 0 to 1. `key` seeds the random draws, so the
        same key gives the same augmented view of the clip at any frame size and window length.
        """
        clip, rng = TrainingClip(frames, targets, row, moments, self.config), _generator(key)
        for probability, augmentation in self._steps:
            if rng.random() < probability and (new_frames := augmentation(clip, rng)) is not None:
                frames[row] = new_frames  # a plug-in may return new frames instead of modifying the old ones

    def is_flipped(self, key: Key) -> bool:
        """Return whether `augment` would flip the clip when it is called with this key."""
        return _generator(key).random() < self._flip_probability


def _generator(key: Key) -> np.random.Generator:
    """Return a new random generator for one clip's augmentations, seeded by `key`."""
    return np.random.default_rng([key[0], _RANDOM_STREAM, *key[1:]])


@dataclass
class AugmentedView:
    """A callable that augments a clip's frames exactly as training would with a given seed and epoch."""

    policy: Policy
    seed: int
    epoch: int
    places: dict[str, int]  # each clip's index among the training clips, by clip id

    def __call__(self, clip_id: str, frames: Tensor, moments: np.ndarray) -> None:
        """Augment one clip's frames, (T, H, W, 3), in place. `moments` is as in `Policy.augment`."""
        masks, outputs = torch.zeros(1, 0, 1, 1), len(self.policy.config.labels.outputs)
        dummy_targets = Targets(torch.zeros(1, outputs), torch.full((1,), NO_EGO), masks, masks)
        self.policy.augment(frames[None], dummy_targets, 0, moments, (self.seed, self.epoch, self.places[clip_id]))
