"""Measures the share of training time that is spent waiting for data, and advises how to reduce it."""

import logging
import time
from collections.abc import Iterator

import torch

from road_aar.runtime import resources
from road_aar.runtime.prefetching import MAX_WORKERS

log = logging.getLogger(__name__)

_MIN_MEASURED_SECONDS = 10  # a shorter stretch of training gives no reliable share
_HIGH_WAIT_SHARE = 0.15  # from this share of waiting on, the log message includes advice


class DataWait:
    """A timer for the share of training time that is spent waiting for the next batch."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._waited = self._total = 0.0
        # This is when the last batch arrived. It is None at the start of an epoch, whose first batch is not timed.
        self._start: float | None = None
        self._reported = False

    def timed[Batch](self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Yield `batches` unchanged, and measure how long each one takes to arrive."""
        requested_at = time.perf_counter()
        for batch in batches:
            received_at = time.perf_counter()
            if self._start is not None:
                self._waited += received_at - requested_at
                self._total += received_at - self._start
            self._start = received_at
            yield batch
            requested_at = time.perf_counter()

    def report(self) -> None:
        """Log the share of time spent waiting for data since it was last computed. Call it at the end of each epoch.

        The share is logged the first time, and after that only when it is high, with advice. Nothing is logged until
        enough time has been measured.
        """
        self._start = None
        if self._total < _MIN_MEASURED_SECONDS:
            return
        share, self._waited, self._total = self._waited / self._total, 0.0, 0.0
        if share >= _HIGH_WAIT_SHARE or not self._reported:
            advice = f" {self._advice()}" if share >= _HIGH_WAIT_SHARE else ""
            log.info("Training waited for data %.0f%% of the time.%s", 100 * share, advice)
        self._reported = True

    def _advice(self) -> str:
        """Return advice on how to load data faster: more cores if a GPU has too few, or else a faster disk."""
        if self.device.type == "cuda" and (cores := resources.cores()) <= MAX_WORKERS:
            return (
                f"This process has {cores} of the {MAX_WORKERS + 1} cores that can feed a GPU. "
                "Ask for more, with Slurm's --cpus-per-gpu or Docker's --cpus."
            )
        return "Copy the data to a local disk, and store its frames at the size that the model reads."
