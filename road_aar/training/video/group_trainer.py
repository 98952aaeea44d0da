"""Training video models. Those that see the same batches through the same trunk train in one pass."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from road_aar.data.readers.frames import Size
from road_aar.models.video_model import ActionSlot
from road_aar.runtime import devices, distributed
from road_aar.training.learner import Validation
from road_aar.training.loop import run_loop
from road_aar.training.video.batches import Batches
from road_aar.training.video.calibration import load_calibrated_trunk
from road_aar.training.video.initial_weights import initial_model
from road_aar.training.video.jobs import Job, LabelledClips
from road_aar.training.video.learner import SharedTrunk, SlotLearner
from road_aar.training.video.validation import validated

log = logging.getLogger(__name__)


def train_together(jobs: Sequence[Job], training: LabelledClips, val: LabelledClips | None, precision: str) -> None:
    """Train or resume jobs that have one `stream_key`. Each ends with the weights that it would reach alone."""
    device = devices.device()
    precision = devices.choose_precision(precision, device)
    batches = Batches(training, jobs[0].config)
    learners = [
        SlotLearner(job, _starting_model(job, training), batches, job.lineage(training), precision) for job in jobs
    ]
    trunks: dict[object, SharedTrunk] = {}
    for learner in (learner for learner in learners if learner.model.trunk_is_fixed):
        key = learner.model.trunk_key()
        learner.trunk = trunks[key] = trunks.get(key) or SharedTrunk(learner.model)
    _count_masks(training, jobs[0].config.input.read_size)
    run_loop(learners, partial(batches.stream, device=device), partial(_validate, val) if val else None)


def _starting_model(job: Job, training: LabelledClips) -> ActionSlot:
    if job.run.state_files():
        return ActionSlot(job.config)
    model = distributed.main_first(lambda: initial_model(job))
    if job.config.trunk_mode == "calibrated":
        load_calibrated_trunk(model.to(devices.device()), training.clips, job.run.path.resolve().parent)
    return model


def _count_masks(training: LabelledClips, size: Size) -> None:
    none = sum(not clip.masks for clip in training.clips)
    if lacking := sum(not clip.masks.names.keys() >= set(clip.source(size).numbers) for clip in training.clips):
        log.info("%d clips have no masks and %d only some; those frames have no background term.", none, lacking - none)


def _validate(val: LabelledClips, learners: Sequence[SlotLearner], check: Callable[[], None]) -> list[Validation]:
    results = validated([learner.model for learner in learners], val, learners[0].precision, check)
    for learner, result in zip(learners, results, strict=True):
        result.metrics["val_held_out"] = not learner.lineage.has_seen("val", [clip.id for clip in val.clips])
    return results
