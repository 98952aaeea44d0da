"""A training job for any kind of model: its config and its run folder. This module does not import torch."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from road_aar.config.base import BaseConfig
from road_aar.errors import UserError, listing
from road_aar.runtime import distributed
from road_aar.storage.run_folder import RunFolder
from road_aar.training.run_record import Inputs, describe, require_same

log = logging.getLogger(__name__)


@dataclass
class BaseJob[C: BaseConfig]:
    """One model to train, given by its config and the run folder that it is trained in."""

    config: C
    run: RunFolder
    keep: tuple[int, ...] = ()  # these epochs' models are saved in addition to those of `train.keep_every`

    @property
    def keeps_best(self) -> bool:
        """Return whether the model of the epoch with the best val mAP is saved. The base class never saves it."""
        return False

    def should_stop(self, history: Sequence[dict[str, Any]]) -> bool:
        """Return whether to stop early, given the metrics of the epochs so far. The base class never stops early."""
        return False

    @property
    def name(self) -> str:
        """Return the name of the run folder, which identifies the job in messages."""
        return self.run.path.resolve().name

    @property
    def last_model(self) -> Path:
        """Return the path of the final epoch's saved model, which exists only once training has finished."""
        return self.run.model_file(self.config.train.epochs)

    @property
    def finished(self) -> bool:
        """Return whether the final epoch's model has been saved."""
        return self.last_model.exists()

    def keeps(self, epoch: int) -> bool:
        """Return whether the model of `epoch` is saved: it is in `keep`, the last, or a multiple of `keep_every`."""
        return epoch in self.keep or epoch == self.config.train.epochs or epoch % self.config.train.keep_every == 0

    def require_resumable(self, inputs: Inputs, format_1_inputs: Inputs) -> None:
        """Raise a `UserError` unless this job can start or resume in its run folder.

        The folder must not hold another run, and must not have passed an epoch of `keep` without saving its model.
        """
        require_same(self.run, self.config, inputs, format_1_inputs)
        kept = self.run.kept_epochs()
        if missed := [epoch for epoch in self.keep if epoch < max(kept, default=0) and epoch not in kept]:
            raise UserError(f"{self.run.path} did not keep epoch {listing(missed)}. It has {listing(kept, 20)}.")


@contextmanager
def claim_unfinished[J: BaseJob[Any]](
    jobs: Sequence[J], inputs: Callable[[J], tuple[Inputs, Inputs]]
) -> Iterator[list[J]]:
    """Lock the run folders of the unfinished jobs, write their run records, and yield those jobs.

    Every job's folder is first checked with `require_resumable`. The locks are held until the block ends. `inputs`
    returns the fingerprints of what a job depends on, as the current format records them and as format 1 did.
    """

    def claim() -> list[J]:
        """Check every job's folder, then lock and record the unfinished ones, and return those jobs."""
        unfinished = []
        for job in jobs:
            job_inputs = inputs(job)
            job.require_resumable(*job_inputs)
            if job.finished:
                log.info("%s is trained already.", job.name)
            else:
                unfinished.append((job, job_inputs))
        for job, job_inputs in unfinished:
            locks.enter_context(job.run.locked())
            job.require_resumable(*job_inputs)  # another process may have written before the lock was taken
            describe(job.run, job.config, job_inputs[0])
        return [job for job, _ in unfinished]

    with ExitStack() as locks:
        yield distributed.on_main(claim)
