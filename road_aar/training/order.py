"""Decides which samples make up the batch of each training step.

Every random choice follows from the seed, the epoch and the sample. So a run resumes exactly with no
generator state to store, and its batches do not depend on the number of workers or processes.
"""

from collections.abc import Sequence

import numpy as np

from road_aar.config.base import LoopConfig
from road_aar.errors import UserError
from road_aar.runtime import distributed


class BatchOrder:
    """A deterministic sampler, which gives the sample indices of any training step.

    By default, an epoch is a permutation of the samples. With `shares`, a probability for each sample that sums to
    1, an epoch draws the same number of samples with replacement.
    """

    def __init__(self, ids: Sequence[str], settings: LoopConfig, shares: np.ndarray | None = None) -> None:
        self.ids, self.seed, self.shares = ids, settings.seed, shares
        self.size = min(settings.batch_size, len(ids))
        # As in Action-slot's code, an epoch's incomplete last batch is dropped.
        self.steps_per_epoch = len(ids) // self.size
        if self.size < distributed.count():
            raise UserError(
                f"A batch of {self.size} clips cannot be shared by {distributed.count()} processes. "
                "Start fewer, or train the members as separate jobs with `run --member`."
            )

    def indices(self, step: int) -> list[int]:
        """Return the sample indices of the global batch at `step`, over all ranks."""
        return [draw % len(self.ids) for draw in self._draws(step)]

    def rank_indices(self, step: int) -> list[int]:
        """Return the sample indices of this rank's share of the batch at `step`."""
        return [draw % len(self.ids) for draw in self.rank_draws(step)]

    def rank_draws(self, step: int) -> list[int]:
        """Return the draw numbers of this rank's share of the batch at `step`.

        A draw number is the sample's index plus a multiple of the number of samples. A sample that is drawn several
        times in an epoch has a different number each time, which seeds a different augmentation.
        """
        return self._draws(step)[distributed.rank() :: distributed.count()]

    def _draws(self, step: int) -> list[int]:
        """Return the draw numbers of the global batch at `step`. Modulo the sample count, they are sample indices."""
        epoch, position = divmod(step, self.steps_per_epoch)
        rng, count = np.random.default_rng([self.seed, 0, epoch]), len(self.ids)
        order = rng.permutation(count)
        if self.shares is not None:
            drawn = np.sort(rng.choice(count, count, p=self.shares))
            repeats = np.arange(count) - np.searchsorted(drawn, drawn)
            order = (drawn + count * repeats)[order]
        return order[position * self.size : (position + 1) * self.size].tolist()


def balanced_shares(labels: np.ndarray) -> np.ndarray:
    """Return each sample's probability under class-balanced sampling, of shape (samples,).

    Balanced sampling draws a class uniformly, and then one of its samples. `labels` is (samples, classes) bool. The
    samples without any class count as one more class.
    """
    in_class = np.column_stack([labels, ~labels.any(1)])
    weights = in_class @ (1 / in_class.sum(0).clip(1))
    return weights / weights.sum()
