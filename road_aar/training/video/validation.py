"""Validates models on the middle window of each val clip."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from road_aar.config.sections import InputConfig
from road_aar.data.clips import Clip
from road_aar.data.windows import windows_of
from road_aar.inference.engine import MAX_BLOCK, Engine, TailAndHead, windows_per_pass
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices
from road_aar.runtime.distributed_scoring import score_across_ranks
from road_aar.scoring.metrics import mean_average_precision
from road_aar.scoring.thresholds import choose_thresholds
from road_aar.training.learner import Validation
from road_aar.training.video.feature_cache import FeatureCache, Window
from road_aar.training.video.labelled_clips import LabelledClips


def validated(
    models: Sequence[VideoModel],
    val: LabelledClips,
    precision: str,
    after_block: Callable[[], None] = lambda: None,
    cache: FeatureCache | None = None,
) -> list[Validation]:
    """Score each model on the middle window of every val clip, and return its val mAP and per-class thresholds.

    `after_block` is called after each block of clips, so that the caller can interrupt. If a `cache` is given, all
    the models must have the trunk whose features it holds.
    """
    if cache:
        scored = _score_cached(models, val.clips, cache)
    else:
        scored = (tables for _, tables in Engine(models, precision).score(val.clips, "middle", "validating"))
    blocks = []
    with closing(scored):
        for tables in scored:
            blocks.append(tables)
            after_block()
    results = []
    for index, model in enumerate(models):
        classes = model.config.classes
        truth, scores = val.labels.of(classes), np.concatenate([tables[index] for tables in blocks])
        thresholds = dict(zip(classes, choose_thresholds(truth, scores), strict=True))
        results.append(Validation({"val_mAP": mean_average_precision(truth, scores)}, thresholds))
    return results


def middle_windows_of(clips: Sequence[Clip], input_config: InputConfig) -> list[Window]:
    """Return each clip's middle `Window`, unflipped. No frames are decoded."""
    return [Window(clip, tuple(windows_of(clip, input_config, "middle")[0].tolist())) for clip in clips]


def _score_cached(
    models: Sequence[VideoModel], clips: Sequence[Clip], cache: FeatureCache
) -> Generator[list[np.ndarray]]:
    """Score the clips' middle windows from cached features. For each block, yield each model's probabilities.

    Each array has shape (the block's clips, the model's classes).
    """
    tails_and_heads = [TailAndHead(model) for model in models]
    block_size = min(MAX_BLOCK, windows_per_pass(cache.input, cache.device))

    @torch.inference_mode()
    def score(block: Sequence[Window], stored: list[Tensor | None]) -> list[np.ndarray]:
        """Return each model's (windows, classes) probabilities for one block of cached features."""
        features = cache.as_batch(block, stored)
        with devices.autocast(cache.precision, cache.device):
            return [tail_and_head(features).cpu().numpy() for tail_and_head in tails_and_heads]

    blocks = list(batched(middle_windows_of(clips, cache.input), block_size, strict=False))
    for _, tables in score_across_ranks(
        blocks, cache.read, score, cache.device, block_size * cache.window_bytes, "validating"
    ):
        yield tables
