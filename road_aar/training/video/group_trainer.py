"""Training video models. Those that see the same batches through the same trunk train in one pass."""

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
from road_aar.training.video.jobs import Job, LabelledClips
from road_aar.training.video.learner import SharedTrunk, VideoLearner
from road_aar.training.video.validation import middle_windows_of, validated

log = logging.getLogger(__name__)


def train_together(jobs: Sequence[Job], training: LabelledClips, val: LabelledClips | None, precision: str) -> None:
    """Train or resume jobs that have one `stream_key`. Each ends with the weights that it would reach alone."""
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
    if "background" in learners[0].terms:
        _count_masks(training, jobs[0].config.input.read_size)
    # Only a resumed run can have another trunk than the rest of its group: one calibrated on other hardware.
    caches = jobs[0].config.caches_features and len(first_with_trunk) == 1
    cache = _filled_cache(learners, batches, val) if caches else None
    stream = partial(batches.stream, device=device, cache=cache)
    chosen_lineages = {learner: val.having_chosen(learner.lineage) for learner in learners} if val else {}
    run_loop(learners, stream, partial(_validate, val, cache, chosen_lineages) if val else None)


def _starting_model(job: Job, training: LabelledClips, initial_models: InitialModels) -> VideoModel:
    """A state holds all weights but those of a trunk that never changes, which come from where they first did."""
    if job.run.state_files() and not (model := build_model(job.config)).unchanging_weights():
        return model
    model = distributed.main_first(lambda: initial_models.of(job))
    if model.trunk_needs_calibration:
        load_calibrated_trunk(model.to(devices.device()), training.clips, job.run.path.resolve().parent)
    return model


def _filled_cache(learners: Sequence[VideoLearner], batches: Batches, val: LabelledClips | None) -> FeatureCache | None:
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


def _count_masks(training: LabelledClips, size: Size) -> None:
    none = sum(not clip.masks for clip in training.clips)
    if lacking := sum(not clip.masks.names.keys() >= set(clip.source(size).numbers) for clip in training.clips):
        log.info("%d clips lack masks, %d of them for all frames. Such frames have no background loss.", lacking, none)


def _validate(
    val: LabelledClips,
    cache: FeatureCache | None,
    chosen_lineages: Mapping[VideoLearner, Lineage],
    learners: Sequence[VideoLearner],
    check: Callable[[], None],
) -> list[Validation]:
    results = validated([learner.model for learner in learners], val, learners[0].precision, check, cache)
    for learner, result in zip(learners, results, strict=True):
        result.metrics["val_held_out"] = not val.was_seen_by(learner.lineage, "val")
        result.lineage_if_chosen = chosen_lineages[learner]
    return results
