"""Trains a group of video models on the same batches. Models with the same fixed trunk share its forward pass."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from road_aar.data.readers.frames import Size
from road_aar.models.build import build_model
from road_aar.models.card import Lineage
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, distributed
from road_aar.training.learner import Validation
from road_aar.training.loop import run_loop
from road_aar.training.video.batches import Batches
from road_aar.training.video.calibration import load_calibrated_trunk
from road_aar.training.video.feature_cache import FeatureCache
from road_aar.training.video.initial_weights import InitialModels
from road_aar.training.video.jobs import Job
from road_aar.training.video.labelled_clips import LabelledClips
from road_aar.training.video.learner import SharedTrunk, VideoLearner
from road_aar.training.video.validation import middle_windows_of, validated

log = logging.getLogger(__name__)


def train_together(jobs: Sequence[Job], training: LabelledClips, val: LabelledClips | None, precision: str) -> None:
    """Train or resume jobs that have the same `stream_key` in one loop, so that each batch is loaded only once.

    Each job ends with the weights that it would reach if it trained alone.
    """
    device = devices.device()
    precision = devices.choose_precision(precision, device)
    batches = Batches(training, jobs[0].config)
    learners: list[VideoLearner] = []
    first_with_trunk: dict[object, VideoLearner] = {}
    initial_models = InitialModels()
    for job in jobs:
        model = _starting_model(job, training, initial_models)
        learner = VideoLearner(job, model, batches, job.lineage(training), precision, job.config.train.ema_decay)
        if job.config.trunk_is_fixed:
            first = first_with_trunk.setdefault(learner.model.trunk_key(), learner)
            learner.model.share_trunk(first.model)
            learner.trunk = first.trunk or SharedTrunk(learner.model)
        learners.append(learner)
    del initial_models  # it holds a copy of a backbone
    if "background" in learners[0].loss_weights:
        _log_missing_masks(training, jobs[0].config.input.read_size)
    # A cache serves one trunk. A group has several only if a resumed run's trunk was calibrated on other hardware.
    uses_cache = jobs[0].config.caches_features and len(first_with_trunk) == 1
    cache = _filled_cache(learners, batches, val) if uses_cache else None
    stream = partial(batches.stream, device=device, cache=cache)
    chosen_lineages = {learner: val.having_chosen(learner.lineage) for learner in learners} if val else {}
    run_loop(learners, stream, partial(_validate, val, cache, chosen_lineages) if val else None)


def _starting_model(job: Job, training: LabelledClips, initial_models: InitialModels) -> VideoModel:
    """Build the job's model with its initial weights, and with a calibrated trunk if it needs one.

    A run that resumes skips both if its training state holds all the weights. A state leaves out a trunk that never
    changes, so such a trunk is loaded from its original source again.
    """
    if job.run.state_files():
        model = build_model(job.config)
        if not model.unchanging_weights():
            return model
    model = distributed.main_first(lambda: initial_models.of(job))
    if model.trunk_needs_calibration:
        load_calibrated_trunk(model.to(devices.device()), training.clips, job.run.path.resolve().parent)
    return model


def _filled_cache(learners: Sequence[VideoLearner], batches: Batches, val: LabelledClips | None) -> FeatureCache | None:
    """Return a feature cache that holds every training and val window that these learners can read from it.

    Returns None if there are no such windows.
    """
    config = learners[0].config
    if not batches.is_cacheable(0):
        epochs = "every epoch" if config.augment.epochs is None else f"the first {config.augment.epochs} epochs"
        log.info(
            "The feature cache holds the flip, but not Cutout, ShapeAug or a plug-in, so the trunk runs in %s.", epochs
        )
    windows = batches.cacheable_windows(max(learner.config.train.epochs for learner in learners))
    windows += middle_windows_of(val.clips, config.input) if val else []
    if not windows:
        return None
    cache = FeatureCache(learners[0].model, learners[0].precision)
    cache.fill(windows)
    return cache


def _log_missing_masks(training: LabelledClips, size: Size) -> None:
    """Log how many training clips lack background masks for some or all of their frames, if any do."""
    without_any = sum(not clip.masks for clip in training.clips)
    if incomplete := sum(not clip.masks.names.keys() >= set(clip.source(size).numbers) for clip in training.clips):
        log.info(
            "%d clips lack masks, %d of them for all frames. Such frames have no background loss.",
            incomplete,
            without_any,
        )


def _validate(
    val: LabelledClips,
    cache: FeatureCache | None,
    chosen_lineages: Mapping[VideoLearner, Lineage],
    learners: Sequence[VideoLearner],
    check: Callable[[], None],
) -> list[Validation]:
    """Score the learners' models on `val`, and return a `Validation` for each.

    Each result also says whether the val clips are held out, and carries the learner's entry of `chosen_lineages`.
    """
    results = validated([learner.model for learner in learners], val, learners[0].precision, check, cache)
    for learner, result in zip(learners, results, strict=True):
        result.metrics["val_held_out"] = not val.was_seen_by(learner.lineage, "val")
        result.lineage_if_chosen = chosen_lineages[learner]
    return results
