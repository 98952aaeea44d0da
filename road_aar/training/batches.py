"""Training batches.

Every random choice follows from the seed, the epoch and the clip. So a run resumes exactly with no
generator state to store, and its batches do not depend on the number of workers or processes.
"""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from road_aar import processes
from road_aar.augment.policy import augment
from road_aar.config import Config
from road_aar.data.frames import MASK_SIZE, read_frame, read_mask
from road_aar.data.windows import windows
from road_aar.errors import UserError
from road_aar.loading import load_ahead, worker_count
from road_aar.models.losses import MASK_EVERY, Targets
from road_aar.training.jobs import LabelledClips

_ORDER, _WINDOW = range(2)
_KEPT_BYTES = 2 * 2**30  # a dataset that decodes to less than this stays in memory


class Batch(NamedTuple):
    step: int
    frames: Tensor  # (B, T, H, W, 3) uint8
    targets: Targets


class Batches:
    """This process's share of each batch of a run, by step."""

    def __init__(self, training: LabelledClips, config: Config) -> None:
        self.training, self.clips, self.labels, self.config = training, training.clips, training.labels, config
        self.size = min(config.train.batch_size, len(self.clips))
        # As in the official code, an epoch's incomplete last batch is dropped.
        self.steps_per_epoch = len(self.clips) // self.size
        if self.size < processes.count():
            raise UserError(
                f"A batch of {self.size} clips cannot be shared by {processes.count()} processes. "
                "Start fewer, or train the members as separate jobs with `run --member`."
            )
        self._kept: dict[str, np.ndarray] | None = None

    def indices(self, step: int) -> list[int]:
        """The clips of the whole batch."""
        epoch, position = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self.config.train.seed, _ORDER, epoch]).permutation(len(self.clips))
        return order[position * self.size : (position + 1) * self.size].tolist()

    def stream(self, steps: range, device: torch.device) -> Generator[Batch, None, None]:
        """Augmented batches on `device`."""
        size = self.config.input.read_size
        frame_bytes = size[0] * size[1] * 3
        batch_bytes = self.size * self.config.input.frames * frame_bytes // processes.count()
        dataset_bytes = frame_bytes * sum(len(clip.source(size)) for clip in self.clips)
        if dataset_bytes < _KEPT_BYTES and not worker_count(device, batch_bytes):
            self._kept = {}
        with closing(load_ahead(self._read, steps, device, batch_bytes)) as loaded:
            for step, tensors in zip(steps, loaded, strict=True):
                frames, activities, ego, background, known = (t.to(device, non_blocking=True) for t in tensors)
                known = known[..., None, None].expand_as(background).float()
                batch = Batch(step, frames, Targets(activities, ego, background / 255, known))
                self._augment(batch)
                yield batch

    def _own(self, step: int) -> list[int]:
        return self.indices(step)[processes.rank() :: processes.count()]

    def _read(self, step: int) -> list[Tensor]:
        own = self._own(step)
        length, size = self.config.input.frames, self.config.input.read_size
        frames = np.empty((len(own), length, *size, 3), np.uint8)
        masks = np.zeros((len(own), len(range(0, length, MASK_EVERY)), *MASK_SIZE), np.uint8)
        known = np.zeros(masks.shape[:2], bool)
        for row, index in enumerate(own):
            rng = np.random.default_rng([self.config.train.seed, _WINDOW, step // self.steps_per_epoch, index])
            clip = self.clips[index]
            source = clip.source(size)
            choices = windows(len(source), length)
            numbers = [source.numbers[position] for position in choices[rng.integers(len(choices))]]
            for position, number in enumerate(numbers):
                frames[row, position] = self._decode(source.path(number), mask=False)
            for position, number in enumerate(numbers[::MASK_EVERY]):
                if number in clip.masks.names:
                    masks[row, position], known[row, position] = (
                        self._decode(clip.masks.path(number), mask=True),
                        True,
                    )
        return list(map(torch.from_numpy, (frames, self.labels.activities[own], self.labels.ego[own], masks, known)))

    def _decode(self, path: str, *, mask: bool) -> np.ndarray:
        kept = {} if self._kept is None else self._kept
        if path not in kept:
            kept[path] = (read_mask if mask else read_frame)(path, self.config.input.read_size)
        return kept[path]

    def _augment(self, batch: Batch) -> None:
        settings, epoch, own = self.config.augment, batch.step // self.steps_per_epoch, self._own(batch.step)
        if teaching := self.training.teaching:
            epoch %= len(teaching.scores)  # the views that the teachers scored come round in turn
            batch.targets.teacher = torch.from_numpy(teaching.scores[epoch, own]).to(batch.frames.device)
            batch.targets.labelled = torch.tensor(own, device=batch.frames.device) < self.training.labelled
        if settings.epochs is None or epoch < settings.epochs:
            for row, index in enumerate(own):
                augment(batch.frames, batch.targets, row, settings, (self.config.train.seed, epoch, index))
