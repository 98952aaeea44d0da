"""The training loop. Models that see the same batches through the same trunk train in one pass."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from road_aar import hardware, processes
from road_aar.inference.engine import Engine
from road_aar.models.action_slot import ActionSlot
from road_aar.models.folding import folded
from road_aar.progress import progress
from road_aar.scoring.metrics import mean_average_precision
from road_aar.training.batches import Batches
from road_aar.training.calibration import load_calibrated_trunk
from road_aar.training.jobs import Job, LabelledClips
from road_aar.training.learner import Learner
from road_aar.training.start import initial_model

log = logging.getLogger(__name__)

_SAVE_SECONDS = 600


def train_together(
    jobs: Sequence[Job], training: LabelledClips, validation: LabelledClips | None, precision: str
) -> None:
    """Train or resume jobs that have one `stream_key`. Each ends with the weights that it would reach alone."""
    device = hardware.device()
    precision = hardware.choose_precision(precision, device)
    batches = Batches(training, jobs[0].config)
    learners = [Learner(job, _starting_model(job, training), batches, job.lineage(training), precision) for job in jobs]
    # Only a fixed trunk can be shared, and it is shared by those whose trunks are equal.
    keys = {learner: learner.model.trunk_key() for learner in learners if learner.model.trunk_is_fixed}
    owners = {key: learner.model for learner, key in keys.items()}
    trunks = {key: folded(model.trunk, model.backbone) for key, model in owners.items()}
    steps = range(min(learner.step for learner in learners), max(learner.steps for learner in learners))
    _announce(learners, training, steps.start, f"{device.type} in {precision}")
    saved = time.monotonic()
    with (
        closing(batches.stream(steps, device)) as stream,
        progress("training", steps.stop, "step", steps.start) as bar,
    ):
        for batch in stream:
            due = [learner for learner in learners if learner.step == batch.step < learner.steps]
            with hardware.autocast(precision, device):
                needed = {keys[learner] for learner in due if learner in keys}
                features = {key: trunks[key].in_passes(batch.frames) for key in needed}
            for learner in due:
                learner.learn(batch, features[keys[learner]] if learner in keys else None)
            bar.update()
            if (batch.step + 1) % batches.steps_per_epoch == 0:
                _end_epoch(due, (batch.step + 1) // batches.steps_per_epoch, validation, precision)
                saved = time.monotonic()
            elif processes.is_main() and time.monotonic() - saved > _SAVE_SECONDS:
                for learner in due:
                    learner.save_state()
                saved = time.monotonic()
    processes.accelerator().free_memory()


def _starting_model(job: Job, training: LabelledClips) -> ActionSlot:
    if job.run.state_file.exists():
        return ActionSlot(job.config)
    model = processes.main_first(lambda: initial_model(job))
    if job.config.trunk_mode == "calibrated":
        load_calibrated_trunk(model.to(hardware.device()), training.clips, job.run.path.resolve().parent)
    return model


def _announce(learners: Sequence[Learner], training: LabelledClips, step: int, where: str) -> None:
    names = ", ".join(learner.job.name for learner in learners)
    start = f"Resuming {names} at step {step + 1}" if step else f"Training {names}"
    log.info("%s: %d clips, on %s", start, len(training.clips), where)
    size = learners[0].config.input.read_size
    none = sum(not clip.masks for clip in training.clips)
    lacking = sum(not clip.source(size).names.keys() <= clip.masks.names.keys() for clip in training.clips)
    if lacking:
        log.info(
            "%d clips have no masks and %d only some; those frames have no background term.",
            none,
            lacking - none,
        )


def _end_epoch(learners: Sequence[Learner], epoch: int, validation: LabelledClips | None, precision: str) -> None:
    if processes.count() > 1:
        # Statistics that are not synchronised differ between processes. The main one's are those saved.
        for buffer in (buffer for learner in learners for buffer in learner.model.weights().buffers()):
            torch.distributed.broadcast(buffer, 0)
    scores: dict[Learner, dict[str, Any]] = {}
    due = [
        learner
        for learner in learners
        if epoch % learner.config.train.validate_every == 0 or epoch == learner.config.train.epochs
    ]
    if validation and due:
        engine = Engine((learner.model for learner in due), precision)
        blocks = [block for _, block in engine.score(validation.clips, "middle", "validating")]
        ids = [clip.id for clip in validation.clips]
        for learner, values in zip(due, np.concatenate(blocks, 1), strict=True):
            own = learner.model.own.cpu().numpy()
            value = mean_average_precision(validation.labels.activities[:, own], values[:, own])
            scores[learner] = {"val_mAP": value, "val_held_out": not learner.lineage.has_seen("val", ids)}
    for learner in learners:
        row = learner.end_epoch(scores.get(learner, {}))
        text = f"{learner.job.name}: epoch {epoch}/{learner.config.train.epochs}, loss {row['loss']:.3f}"
        if row.get("val_mAP") is not None:
            text += f", val mAP {row['val_mAP']:.3f}" + ("" if row["val_held_out"] else " (not held out)")
        log.info(text)
