"""Measuring the share of its time that training waits for data, and saying what to change."""

import logging
import time
from collections.abc import Iterator

import torch

from road_aar.runtime import resources
from road_aar.runtime.prefetching import MAX_WORKERS

log = logging.getLogger(__name__)

_FEWEST_SECONDS = 10  # of training, for a share to mean something
_WORTH_ADVICE = 0.15


class DataWait:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._waited = self._total = 0.0
        self._start: float | None = None  # of the last step. The first of an epoch is not timed
        self._reported = False

    def timed[Batch](self, batches: Iterator[Batch]) -> Iterator[Batch]:
        asked = time.perf_counter()
        for batch in batches:
            given = time.perf_counter()
            if self._start is not None:
                self._waited += given - asked
                self._total += given - self._start
            self._start = given
            yield batch
            asked = time.perf_counter()

    def report(self) -> None:
        """Call it at the end of each epoch. It logs the share once, and again whenever that is high."""
        self._start = None
        if self._total < _FEWEST_SECONDS:
            return
        share, self._waited, self._total = self._waited / self._total, 0.0, 0.0
        if share >= _WORTH_ADVICE or not self._reported:
            advice = f" {self._advice()}" if share >= _WORTH_ADVICE else ""
            log.info("Training waited for data %.0f%% of the time.%s", 100 * share, advice)
        self._reported = True

    def _advice(self) -> str:
        if self.device.type == "cuda" and (cores := resources.cores()) <= MAX_WORKERS:
            return (
                f"This process has {cores} of the {MAX_WORKERS + 1} cores that can feed a GPU. "
                "Ask for more, with Slurm's --cpus-per-gpu or Docker's --cpus."
            )
        return "Copy the data to a local disk, and store its frames at the size that the model reads."
