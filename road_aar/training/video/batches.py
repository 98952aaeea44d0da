"""Training batches of video."""

from collections.abc import Generator
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from road_aar.augment.policy import augment
from road_aar.augment.targets import MASK_EVERY, Targets
from road_aar.config.video import Config
from road_aar.data.readers.frames import MASK_SIZE, read_mask
from road_aar.data.windows import windows
from road_aar.labels.atomic_activities import CLASSES
from road_aar.runtime import distributed
from road_aar.runtime.prefetching import load_ahead
from road_aar.training.order import Order
from road_aar.training.video.jobs import LabelledClips

_WINDOW = 1  # keeps these draws apart from those of the order
_KEPT_BYTES = 2 * 2**30  # a dataset that decodes to less than this stays in memory


class Batch(NamedTuple):
    step: int
    frames: Tensor  # (B, T, H, W, 3) uint8
    targets: Targets


class Batches(Order):
    """This process's share of each batch of a run, by step."""

    def __init__(self, training: LabelledClips, config: Config) -> None:
        self.training, self.clips, self.labels, self.config = training, training.clips, training.labels, config
        super().__init__([clip.id for clip in self.clips], config.train)
        self._labelled_classes = np.isin(CLASSES, training.classes)
        self._kept: dict[int, dict[int | str, np.ndarray]] | None = None  # by clip: frames by position, masks by path

    def stream(self, steps: range, device: torch.device) -> Generator[Batch]:
        """Augmented batches on `device`."""
        size = self.config.input.read_size
        frame_bytes = size[0] * size[1] * 3
        batch_bytes = self.size * self.config.input.frames * frame_bytes // distributed.count()
        dataset_bytes = frame_bytes * sum(self._lengths)
        if dataset_bytes < _KEPT_BYTES:
            self._kept = {}
        with closing(load_ahead(self._read, steps, device, batch_bytes)) as loaded:
            for step, tensors in zip(steps, loaded, strict=True):
                frames, activities, ego, background, known, labelled = (
                    t.to(device, non_blocking=True) for t in tensors
                )
                known = known[..., None, None].expand_as(background).float()
                batch = Batch(step, frames, Targets(activities, ego, background / 255, known, labelled=labelled))
                self._augment(batch)
                yield batch

    def _window(self, step: int, index: int) -> np.ndarray:
        rng = np.random.default_rng([self.seed, _WINDOW, step // self.steps_per_epoch, index])
        choices = windows(self._lengths[index], self.config.input.frames)
        return choices[rng.integers(len(choices))]

    @cached_property
    def _lengths(self) -> list[int]:
        return [len(clip.source(self.config.input.read_size)) for clip in self.clips]

    def _read(self, step: int) -> list[Tensor]:
        own = self.own(step)
        length, size = self.config.input.frames, self.config.input.read_size
        frames = np.empty((len(own), length, *size, 3), np.uint8)
        masks = np.zeros((len(own), len(range(0, length, MASK_EVERY)), *MASK_SIZE), np.uint8)
        known = np.zeros(masks.shape[:2], bool)
        for row, index in enumerate(own):
            clip = self.clips[index]
            source = clip.source(size)
            positions = self._window(step, index).tolist()
            kept: dict[int | str, np.ndarray] = {} if self._kept is None else self._kept.setdefault(index, {})
            lacking = sorted(set(positions) - kept.keys())
            kept |= zip(lacking, source.stream(lacking, size), strict=True)
            np.stack([kept[position] for position in positions], out=frames[row])
            for place, number in enumerate(source.numbers[position] for position in positions[::MASK_EVERY]):
                if number in clip.masks.names:
                    if (path := clip.masks.path(number)) not in kept:
                        kept[path] = read_mask(path, size)
                    masks[row, place], known[row, place] = kept[path], True
        labelled = np.outer(np.array(own) < self.training.labelled, self._labelled_classes)
        arrays = frames, self.labels.activities[own], self.labels.ego[own], masks, known, labelled
        return list(map(torch.from_numpy, arrays))

    def _augment(self, batch: Batch) -> None:
        settings, epoch, own = self.config.augment, batch.step // self.steps_per_epoch, self.own(batch.step)
        if teaching := self.training.teaching:
            epoch %= len(teaching.scores)  # the views that the teachers scored come round in turn
            batch.targets.teacher = torch.from_numpy(teaching.scores[epoch, own]).to(batch.frames.device)
        if settings.epochs is None or epoch < settings.epochs:
            for row, index in enumerate(own):
                moments = self._window(batch.step, index) / self._lengths[index]
                augment(batch.frames, batch.targets, row, moments, settings, (self.seed, epoch, index))
