"""Estimates the time and memory that training and scoring will take on this machine, from a few measured steps."""

import math
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from road_aar.config.video import Config
from road_aar.data.datasets.base import Dataset
from road_aar.data.windows import windows_of
from road_aar.ensemble.cost import operations_per_window
from road_aar.ensemble.fusion import fusion_tree
from road_aar.ensemble.recipe import Recipe
from road_aar.errors import UserError
from road_aar.inference.engine import TailAndHead, windows_per_pass
from road_aar.models.build import build_model
from road_aar.models.card import Lineage
from road_aar.models.convolutions import timing
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, distributed
from road_aar.runtime.peak_memory import PeakMemory
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.batches import Batches
from road_aar.training.video.jobs import Job
from road_aar.training.video.labelled_clips import LabelledClips
from road_aar.training.video.learner import SharedTrunk, VideoLearner, wants_recompute

_STEPS, _ENOUGH_SECONDS = 5, 0.5
_CPU_PIXELS, _CPU_OPERATIONS = 2**20, 3e10  # a CPU times a window at full size only up to these limits


@dataclass
class Rates:
    """Measured costs: the seconds that each stage takes for one clip or window, and one rank's memory in bytes."""

    read: float  # loading and augmenting
    trunk: float  # its forward pass, without gradients
    learn: float  # a training step, which does not include a fixed trunk's forward pass
    tail_and_head: float  # their forward pass, without gradients
    step_bytes: float  # a step's peak memory, apart from `model_bytes`
    model_bytes: float  # weights, gradients and the optimiser's state
    feature_bytes: float  # the trunk's features for one window


@dataclass
class Estimate:
    """The predicted time, memory and disk space for training and scoring one group of jobs."""

    train_seconds: float
    score_seconds: float
    gigabytes: float  # peak memory of one rank
    cache_gigabytes: float  # disk space of the feature cache


def estimate(
    jobs: Sequence[Job], training: LabelledClips, dataset: Dataset, recipe: Recipe, precision: str
) -> Estimate:
    """Estimate what it takes to finish training a group of jobs that train together, and to score val and test.

    It times a few training steps on this machine, and assumes that no features or scores are cached yet.
    """
    config, sampling = jobs[0].config, recipe.windows
    val, test = (dataset.clips(split) if dataset.has_split(split) else [] for split in ("val", "test"))
    try:
        rates = _rates(config, training, devices.choose_precision(precision, devices.device()))
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"{jobs[0].name} does not fit on this GPU. Split the batch with train.accumulate, or use more GPUs."
        ) from error
    shares_trunk = config.trunk_is_fixed
    epochs_left = [job.config.train.epochs - len(job.run.history()) for job in jobs]
    cached_windows, trunk_epochs, trunk_validations = (
        0,
        max(epochs_left),
        max(epochs_left) if shares_trunk else sum(epochs_left),
    )
    if config.caches_features:
        batches, epochs = Batches(training, config), config.train.epochs
        cached_windows, trunk_validations = len(batches.cacheable_windows(epochs)) + len(val), 0
        trunk_epochs = sum(not batches.is_cacheable(epoch) for epoch in range(epochs - max(epochs_left), epochs))
    learning = trunk_epochs * (rates.read + shares_trunk * rates.trunk) + sum(epochs_left) * rates.learn
    validating = (
        trunk_validations * rates.trunk + sum(epochs_left) * rates.tail_and_head
    ) / config.train.validate_every
    caching = cached_windows * (rates.read + rates.trunk)
    fused_models = sum(name == job.name for name, _ in fusion_tree(recipe).member_epochs() for job in jobs)
    scored_windows = sum(len(windows_of(clip, config.input, sampling)) for clip in (*val, *test))
    return Estimate(
        (learning * len(training.clips) + validating * len(val) + caching) / distributed.count(),
        scored_windows
        * ((1 if shares_trunk else fused_models) * rates.trunk + fused_models * rates.tail_and_head)
        / distributed.count(),
        (rates.step_bytes + len(jobs) * rates.model_bytes) / 1e9,
        cached_windows * rates.feature_bytes / 1e9,
    )


def _rates(config: Config, training: LabelledClips, precision: str) -> Rates:
    """Measure and return the time per clip and the memory of training with `config`.

    On a CPU, a large model is timed on a smaller window. Times are then scaled up by the ratio of FLOPs, and memory
    by the ratio of pixels.
    """
    if devices.device().type != "cpu" or config.model.reads_tracks:
        return _measure(config, training, precision, 1)
    model = _without_weights(config)
    input_config, stride, full_flops = config.input, model.backbone.stride[1], operations_per_window(model)
    excess = max(math.prod(input_config.shape) / _CPU_PIXELS, sum(full_flops) / _CPU_OPERATIONS)
    if excess <= 1:
        return _measure(config, training, precision, 1)
    frames, size = min(input_config.frames, 8), input_config.size
    if (side_scale := math.sqrt(input_config.frames / frames / excess)) < 1:
        size = [min(each, stride * max(2, round(each * side_scale / stride))) for each in size]
    small = replace(config, input=replace(input_config, frames=frames, size=size))
    pixel_ratio = math.prod(input_config.shape) / math.prod(small.input.shape)
    trunk_ratio, tail_ratio = (
        at_full_size / max(1, at_small_size)
        for at_full_size, at_small_size in zip(full_flops, operations_per_window(_without_weights(small)), strict=True)
    )
    rates = _measure(small, training, precision, pixel_ratio)
    return Rates(
        rates.read * input_config.frames / frames,
        rates.trunk * trunk_ratio,
        rates.learn * (tail_ratio if config.trunk_is_fixed else max(trunk_ratio, tail_ratio)),
        rates.tail_and_head * tail_ratio,
        rates.step_bytes * pixel_ratio,
        rates.model_bytes,
        rates.feature_bytes * pixel_ratio,
    )


def _without_weights(config: Config) -> VideoModel:
    """Build the model on the meta device, where its weights take no memory."""
    with torch.device("meta"):
        return build_model(config)


def _measure(config: Config, training: LabelledClips, precision: str, scale: float) -> Rates:
    """Run a few training steps on a throwaway model, and return the fastest times per clip and the peak memory.

    A GPU runs whole batches. A CPU's time is proportional to the number of clips, so it runs only a few at a time.
    Activation checkpointing is set as it would be for windows with `scale` times as many pixels.
    """
    device = devices.device()
    batches = Batches(training, config)
    size = batches.size
    if device.type == "cpu":
        size = min(size, distributed.count() * (1 if scale > 1 else windows_per_pass(config.input, device)))
    sample = Batches(training, replace(config, train=replace(config.train, batch_size=size)))
    model = build_model(config).to(device)
    recompute = wants_recompute(model, scale * batches.size, precision, device)
    model.config = config = replace(config, train=replace(config.train, checkpointing=recompute))
    with tempfile.TemporaryDirectory() as empty_folder:
        learner = VideoLearner(Job(config, RunFolder(Path(empty_folder))), model, batches, Lineage(), precision)
    trunk, tail_and_head = SharedTrunk(model), TailAndHead(model)

    learner.trunk = trunk if model.config.trunk_is_fixed else None

    def run(network: Callable[[Any], Tensor], values: object) -> Tensor:
        """Return `network(values)`, computed under autocast in the precision that is being measured."""
        with devices.autocast(precision, device):
            return network(values)

    def now() -> float:
        """Return the clock's time in seconds, after waiting for any work that the GPU has queued."""
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    with closing(sample.stream(range(1 + _STEPS), device)) as stream:
        batch = next(stream)
        with PeakMemory() as trunk_memory, timing.paused():
            features = run(trunk.features, batch)
        with PeakMemory() as step_memory, timing.paused():
            learner.learn(batch)
        run(tail_and_head, features)
        laps: list[list[float]] = []
        # The first lap also chooses the kernels, so it does not count toward the time limit.
        while len(laps) < _STEPS and distributed.on_main(lambda: sum(map(sum, laps[1:])) < _ENOUGH_SECONDS):
            start = now()
            batch, read_at = next(stream), now()
            features, trunk_done_at = run(trunk.features, batch), now()
            learner.learn(batch)
            learned_at = now()
            run(tail_and_head, features)
            laps.append([read_at - start, trunk_done_at - read_at, learned_at - trunk_done_at, now() - learned_at])
    read_seconds, trunk_seconds, learn_seconds, tail_seconds = (
        min(times) / len(features) for times in zip(*laps, strict=True)
    )
    model_bytes = sum(each.nbytes * (4 if each.requires_grad else 1) for each in model.weights().parameters())
    assert batch.frames is not None
    held_bytes = batch.frames.nbytes + features.nbytes + max(0, step_memory.peak - model_bytes)
    step_bytes = max(
        trunk_memory.peak,
        held_bytes * (batches.size / config.train.accumulate) / max(1, size / config.train.accumulate),
    )
    return Rates(read_seconds, trunk_seconds, learn_seconds, tail_seconds, step_bytes, model_bytes, features[0].nbytes)
