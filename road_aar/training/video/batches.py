"""Reads and augments the training batches of video models."""

import math
from collections.abc import Generator
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from road_aar.augment.flip import flip_targets
from road_aar.augment.policy import Key, Policy
from road_aar.augment.targets import MASK_EVERY, Targets
from road_aar.config.video import Config
from road_aar.data.readers.base import Source
from road_aar.data.readers.frames import MASK_SIZE
from road_aar.data.windows import evenly_spread, windows
from road_aar.runtime import distributed
from road_aar.runtime.devices import upload
from road_aar.runtime.prefetching import load_ahead
from road_aar.training.order import BatchOrder, balanced_shares
from road_aar.training.video.feature_cache import FeatureCache, Window
from road_aar.training.video.labelled_clips import LabelledClips

_WINDOW_STREAM = 1  # this part of the seed keeps the choice of windows independent of the sample order
_MAX_IN_MEMORY_BYTES = 2 * 2**30  # a dataset that decodes to less than this stays in memory


class Batch(NamedTuple):
    """One rank's clips for one step. It holds their frames or, if they come from the cache, the trunk's features."""

    step: int
    frames: Tensor | None  # (B, T, H, W, 3) uint8
    targets: Targets
    features: Tensor | None = None

    def split(self, count: int) -> list[Batch]:
        """Split the batch into `count` micro-batches, whose sizes differ by at most one clip."""
        clips = len(self.targets.activities)
        parts = []
        for rows in (slice(part * clips // count, (part + 1) * clips // count) for part in range(count)):
            frames, features = (None if each is None else each[rows] for each in (self.frames, self.features))
            parts.append(Batch(self.step, frames, self.targets.rows(rows), features))
        return parts


class Batches(BatchOrder):
    """The data loader of a video run, which produces this rank's share of the batch for any step."""

    def __init__(self, training: LabelledClips, config: Config) -> None:
        self.training, self.clips, self.labels, self.config = training, training.clips, training.labels, config
        shares = balanced_shares(self.labels.of(config.classes)) if config.train.balanced else None
        super().__init__([clip.id for clip in self.clips], config.train, shares)
        self.augmentation, self.policy = config.augmentation, Policy(config)
        self._labelled_classes = np.isin(self.labels.space.outputs, self.labels.space.classes)
        # A small dataset stays decoded: frames by clip index and position, and masks by clip index and frame number.
        self._frames: dict[int, dict[int, np.ndarray]] = {}
        self._masks: dict[int, dict[int, np.ndarray]] = {}

    def stream(self, steps: range, device: torch.device, cache: FeatureCache | None = None) -> Generator[Batch]:
        """Yield this rank's augmented batch for each of `steps`, on `device`. The batches are read ahead.

        With a `cache`, the batches of epochs that are `is_cacheable` hold the trunk's features in place of frames.
        """

        def read(step: int) -> tuple[list[Window], Tensor | list[Tensor | None], list[Tensor]]:
            """Load one step's windows, their frames or cached features, and their target tensors, on the CPU."""
            epoch, indices = step // self.steps_per_epoch, self.rank_indices(step)
            clip_windows = [self._window(epoch, draw) for draw in self.rank_draws(step)]
            inputs = (
                cache.read(clip_windows)
                if cache and self.is_cacheable(epoch)
                else self._read_frames(indices, clip_windows)
            )
            return clip_windows, inputs, self._read_targets(indices, clip_windows)

        window_bytes = max(self.config.input.frames * self._frame_bytes, cache.window_bytes if cache else 0)
        with closing(load_ahead(read, steps, device, self.size * window_bytes // distributed.count())) as loaded:
            for step, (clip_windows, inputs, tensors) in zip(steps, loaded, strict=True):
                targets = self._targets(step, [tensor.to(device, non_blocking=True) for tensor in tensors])
                if isinstance(inputs, Tensor):
                    frames = inputs.to(device, non_blocking=True)
                    self._augment(step, frames, targets, clip_windows)
                    yield Batch(step, frames, targets)
                else:
                    assert cache
                    for row, window in enumerate(clip_windows):
                        if window.flipped:
                            flip_targets(targets, row, self.labels.space)
                    yield Batch(step, None, targets, cache.as_batch(clip_windows, inputs))

    def is_cacheable(self, epoch: int) -> bool:
        """Return whether the batches of `epoch` can come from the feature cache: it has no augmentation but the flip.

        The cache stores flipped copies. Other augmentations change the frames anew each time, so the trunk has to
        run.
        """
        return self.policy.only_flips or not self._augments(epoch)

    def cacheable_windows(self, epochs: int) -> list[Window]:
        """List every window, flipped or not, that a run of `epochs` epochs may read from the cache, with any seed."""
        cacheable = [epoch for epoch in (0, epochs - 1) if self.is_cacheable(epoch)]
        flips = {False} if cacheable else set()
        if self.augmentation.flip and any(map(self._augments, cacheable)):
            flips.add(True)
        return [
            Window(clip, tuple(positions), flipped)
            for index, clip in enumerate(self.clips)
            for positions in self._candidate_windows(index).tolist()
            for flipped in sorted(flips)
        ]

    @cached_property
    def _sources(self) -> list[Source]:
        """Return each clip's source of frames, in the frame format that the model reads."""
        return [clip.source(*self.config.input.frame_format) for clip in self.clips]

    @property
    def _frame_bytes(self) -> int:
        """Return the number of bytes in one decoded uint8 RGB frame of the model's input size."""
        return math.prod(self.config.input.size) * 3

    @cached_property
    def _fits_in_memory(self) -> bool:
        """Return whether the dataset is small enough for its decoded frames and masks to stay in memory."""
        return self._frame_bytes * sum(map(len, self._sources)) < _MAX_IN_MEMORY_BYTES

    def _candidate_windows(self, index: int) -> np.ndarray:
        """Return the frame positions of the windows that training may draw from clip `index`, as (windows, frames)."""
        return evenly_spread(windows(len(self._sources[index]), self.config.input.window), self.config.train.windows)

    def _view(self, epoch: int) -> int:
        """Return the number of the augmented view that `epoch` uses, which is normally the epoch itself.

        In distillation, the epochs cycle through the views that the teachers scored.
        """
        return epoch % len(self.training.teaching.scores) if self.training.teaching else epoch

    def _augments(self, epoch: int) -> bool:
        """Return whether the clips are augmented in `epoch`. `augment.epochs` can limit that to the first epochs."""
        return self.augmentation.epochs is None or self._view(epoch) < self.augmentation.epochs

    def _augmentation_key(self, epoch: int, draw: int) -> Key:
        """Return the key that seeds one drawn clip's augmentation: the run's seed, the view and the draw number.

        In distillation, the clip's index replaces the draw number. The teachers scored only one version of a clip
        for each view, so a clip that is drawn twice in an epoch must look the same both times.
        """
        return self.seed, self._view(epoch), draw % len(self.clips) if self.training.teaching else draw

    def _window(self, epoch: int, draw: int) -> Window:
        """Return the randomly chosen window of a drawn clip in `epoch`, including whether it is flipped."""
        index = draw % len(self.clips)
        choices = self._candidate_windows(index)
        positions = choices[np.random.default_rng([self.seed, _WINDOW_STREAM, epoch, draw]).integers(len(choices))]
        flipped = self._augments(epoch) and self.policy.is_flipped(self._augmentation_key(epoch, draw))
        return Window(self.clips[index], tuple(positions.tolist()), flipped)

    def _read_frames(self, indices: list[int], clip_windows: list[Window]) -> Tensor:
        """Decode the windows' frames as (B, T, H, W, 3) uint8, without the flip or any other augmentation."""
        size = self.config.input.read_size
        frames = np.empty((len(indices), self.config.input.frames, *size, 3), np.uint8)
        for index, window, clip_frames in zip(indices, clip_windows, frames, strict=True):
            decoded = self._frames.setdefault(index, {}) if self._fits_in_memory else {}
            missing = sorted({position for position in window.positions if position not in decoded})
            decoded |= zip(missing, self._sources[index].stream(missing, size), strict=True)
            np.stack([decoded[position] for position in window.positions], out=clip_frames)
        return torch.from_numpy(frames)

    def _read_targets(self, indices: list[int], clip_windows: list[Window]) -> list[Tensor]:
        """Return five CPU tensors for the clips, which `_targets` turns into `Targets`.

        They are the activity labels, the ego labels, the background masks, which of the masks exist, and which of
        the activity labels are known.
        """
        masks = np.zeros((len(indices), len(range(0, self.config.input.frames, MASK_EVERY)), *MASK_SIZE), np.uint8)
        known = np.zeros(masks.shape[:2], bool)
        for row, (index, (clip, positions, _)) in enumerate(zip(indices, clip_windows, strict=True)):
            source, decoded = self._sources[index], self._masks.setdefault(index, {}) if self._fits_in_memory else {}
            for mask_index, number in enumerate(source.numbers[position] for position in positions[::MASK_EVERY]):
                if number in clip.masks.names:
                    if number not in decoded:
                        decoded[number] = clip.read_mask(
                            number, self.config.input.read_size, source.stretch, source.crop
                        )
                    masks[row, mask_index], known[row, mask_index] = decoded[number], True
        labelled = np.outer(np.array(indices) < self.training.labelled, self._labelled_classes)
        arrays = self.labels.activities[indices], self.labels.ego[indices], masks, known, labelled
        return list(map(torch.from_numpy, arrays))

    def _targets(self, step: int, tensors: list[Tensor]) -> Targets:
        """Build a step's `Targets` from the tensors of `_read_targets`, and add any teachers' scores."""
        activities, ego, background, known, labelled = tensors
        known = known[..., None, None].expand_as(background).float()
        targets = Targets(activities, ego, background / 255, known, labelled=labelled)
        if teaching := self.training.teaching:
            scores = teaching.scores[self._view(step // self.steps_per_epoch), self.rank_indices(step)]
            targets.teacher = upload(scores, activities.device)
        return targets

    def _augment(self, step: int, frames: Tensor, targets: Targets, clip_windows: list[Window]) -> None:
        """Augment each clip's frames and targets in place, unless the step's epoch has no augmentation."""
        epoch = step // self.steps_per_epoch
        if self._augments(epoch):
            for row, (draw, window) in enumerate(zip(self.rank_draws(step), clip_windows, strict=True)):
                relative_times = np.array(window.positions) / len(self._sources[draw % len(self.clips)])
                self.policy.augment(frames, targets, row, relative_times, self._augmentation_key(epoch, draw))
