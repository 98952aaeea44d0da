"""How sure a mAP is, and a difference between two: the bootstrap over clips."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError
from road_aar.scoring.metrics import evaluate, weighted_precisions
from road_aar.scoring.scores import Scores

RESAMPLES = 1000


def resampled_maps(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The mAP, and then that of each resample. Every call draws the same resamples, so results are paired."""
    clips = len(truth)
    weights = np.vstack([np.ones(clips), np.random.default_rng(0).multinomial(clips, [1 / clips] * clips, RESAMPLES)])
    return np.ma.masked_invalid(weighted_precisions(truth, scores, weights)).mean(1).filled(np.nan)


def interval(resampled: np.ndarray) -> list[float]:
    """95%, centred on the estimate: with few positives, a resample's AP is higher on average than the split's."""
    draws = resampled[1:][~np.isnan(resampled[1:])]
    return (np.quantile(draws, [0.025, 0.975]) - draws.mean() + resampled[0]).tolist()


def compare(files: Sequence[Scores], dataset: Dataset, split: str) -> list[dict[str, Any]]:
    """Each one's metrics on the classes that all have, with its `interval` and its `difference` from the first."""
    classes = [name for name in dataset.classes if all(name in scores.classes for scores in files)]
    if not classes:
        raise UserError(
            "These scores files have no class in common with one another and the dataset. Evaluate them one at a time."
        )
    ids = dataset.ids(split)
    truth = dataset.labels(split, ids).of(classes)
    results: list[dict[str, Any]] = []
    maps = []
    for scores in files:
        common = Scores(ids, classes, scores.table(ids, classes), scores.about, scores.name)
        result = evaluate(common, dataset, split)
        maps.append(resampled_maps(truth, common.values))
        result |= {"file": scores.name, "interval": np.clip(interval(maps[-1]), 0, 1).tolist()}
        if results:
            result |= {
                "difference": result["mAP"] - results[0]["mAP"],
                "difference_interval": interval(maps[-1] - maps[0]),
            }
        results.append(result)
    return results
