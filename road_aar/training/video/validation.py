"""Scoring models on the middle window of each val clip."""

from collections.abc import Callable, Sequence

import numpy as np

from road_aar.inference.engine import Engine
from road_aar.models.video_model import ActionSlot
from road_aar.scoring.metrics import mean_average_precision
from road_aar.scoring.thresholds import best_thresholds
from road_aar.training.learner import Validation
from road_aar.training.video.jobs import LabelledClips


def validated(
    models: Sequence[ActionSlot], val: LabelledClips, precision: str, after_block: Callable[[], None] = lambda: None
) -> list[Validation]:
    blocks = []
    for _, block in Engine(models, precision).score(val.clips, "middle", "validating"):
        blocks.append(block)
        after_block()
    results = []
    for model, values in zip(models, np.concatenate(blocks, 1), strict=True):
        classes = model.config.classes
        truth, scores = val.labels.of(classes), values[:, model.own.tolist()]
        thresholds = dict(zip(classes, best_thresholds(truth, scores), strict=True))
        results.append(Validation({"val_mAP": mean_average_precision(truth, scores)}, thresholds))
    return results
