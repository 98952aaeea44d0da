"""The training loop, for one model or for several that train on the same batches."""

import gc
import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any

import torch

from road_aar.runtime import distributed, signals
from road_aar.runtime.progress import progress
from road_aar.storage.run_folder import best_epoch, has_stopped_early
from road_aar.training.data_wait import DataWait
from road_aar.training.learner import Learner, Validation

log = logging.getLogger(__name__)

# A function that returns a `Validation` for each of the given learners. It must call its second argument often, which
# raises KeyboardInterrupt if the user has asked to stop.
type Validate[L: Learner] = Callable[[Sequence[L], Callable[[], None]], Sequence[Validation]]

_SAVE_SECONDS = 600
# With several GPUs, the ranks check for a signal only this often, because each check makes them wait for their devices.
_STEPS_PER_CHECK = 10


def run_loop[L: Learner](
    learners: Sequence[L], stream: Callable[[range], Generator[Any]], validate: Validate[L] | None
) -> None:
    """Train all `learners` on the same batches until each is done. Each continues from its own current step.

    `stream` yields one batch for each step of a range. `validate`, if given, runs at the end of the epochs that are
    due for it. The training state is saved after each epoch, every ten minutes, and on Ctrl-C or SIGTERM.
    """
    steps = range(min(learner.step for learner in learners), max(learner.steps for learner in learners))
    first, names = learners[0], ", ".join(learner.job.name for learner in learners)
    announcement = f"Resuming {names} at step {steps.start + 1}" if steps.start else f"Training {names}"
    log.info("%s: %d clips, on %s in %s", announcement, len(first.order.ids), first.device.type, first.precision)
    last_save_time, data_wait = time.monotonic(), DataWait(first.device)
    check_every = _STEPS_PER_CHECK if distributed.count() > 1 and first.device.type == "cuda" else 1
    with (
        signals.defer_interrupts() as check_interrupt,
        ExitStack() as trackers,
        closing(stream(steps)) as batches,
        progress("training", steps.stop, "step", steps.start) as bar,
    ):
        for learner in learners:
            trackers.enter_context(learner.trackers.opened())
        _end_epochs(learners, validate, check_interrupt)
        for step, batch in zip(steps, data_wait.timed(batches), strict=True):
            if all(learner.is_done for learner in learners):
                break
            active = [learner for learner in learners if learner.step == step and not learner.is_done]
            for learner in active:
                learner.learn(batch)
            bar.update()
            try:
                if step % check_every == 0:
                    check_interrupt()
            except KeyboardInterrupt:
                _save_states(active)
                raise
            # The state is saved before an epoch is recorded, so a restart can always record it again.
            if (step + 1) % first.order.steps_per_epoch == 0:
                _save_states(active)
                data_wait.report()
                _end_epochs(active, validate, check_interrupt)
                last_save_time = time.monotonic()
            elif distributed.is_main() and time.monotonic() - last_save_time > _SAVE_SECONDS:
                for learner in active:
                    learner.save_state()
                last_save_time = time.monotonic()
    if distributed.is_main():
        for learner in learners:
            learner.job.run.earlier_state_file.unlink(missing_ok=True)
    gc.collect()  # the next models need this memory
    torch.cuda.empty_cache()


def _save_states(learners: Sequence[Learner]) -> None:
    """Save each learner's training state on rank 0, while the other ranks wait."""
    for learner in learners:
        distributed.on_main(learner.save_state)


def _end_epochs[L: Learner](
    learners: Sequence[L], validate: Validate[L] | None, check_interrupt: Callable[[], None]
) -> None:
    """Validate and record the learners that have just finished an epoch, with their moving-average weights applied."""
    epochs = {learner: len(learner.history) + 1 for learner in learners if learner.epoch_is_over}
    with ExitStack() as stack:
        for learner in epochs:
            stack.enter_context(learner.averaged())
        _validate_and_record(epochs, validate, check_interrupt)


def _validate_and_record[L: Learner](
    epochs: Mapping[L, int], validate: Validate[L] | None, check_interrupt: Callable[[], None]
) -> None:
    """Validate the learners that are due for it, then record and log every learner's epoch.

    `epochs` maps each learner to the epoch that it has just finished. An epoch is validated if it is a multiple of
    `train.validate_every`, or if its model is saved.
    """
    if distributed.count() > 1:
        # BatchNorm statistics that are not synchronised differ between ranks. Rank 0 saves its own, so all use those.
        for buffer in (buffer for learner in epochs for buffer in learner.model.weights().buffers()):
            torch.distributed.broadcast(buffer, 0)
    to_validate = [
        each for each, epoch in epochs.items() if epoch % each.config.train.validate_every == 0 or each.job.keeps(epoch)
    ]
    results = (
        dict(zip(to_validate, validate(to_validate, check_interrupt), strict=True)) if validate and to_validate else {}
    )
    for learner, epoch in epochs.items():
        row = learner.end_epoch(results.get(learner, Validation()))
        scores = [
            f"{key.replace('_', ' ')} {value:.3f}"
            for key, value in row.items()
            if key.startswith(("val_", "loss")) and isinstance(value, float)
        ]
        note = " (not held out)" if row.get("val_held_out") is False else ""
        log.info("%s: epoch %d/%d, %s%s", learner.job.name, epoch, learner.config.train.epochs, ", ".join(scores), note)
        if has_stopped_early(learner.history):
            log.info("%s stops early: its best val mAP was at epoch %d.", learner.job.name, best_epoch(learner.history))
