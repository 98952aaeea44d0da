"""Gives the pooled AP of models, and of their mean, on a few real clips. See docs/tracks.md and docs/study.md.

Pooled AP ranks all pairs of a clip and one of the 64 classes together, since so few clips leave most classes without a
positive. Every split of the CSV is scored, so no model may have trained on any of them.
"""

import argparse
import fnmatch
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import road_aar
from road_aar.data.datasets.base import SPLITS
from road_aar.data.datasets.opening import open_dataset
from road_aar.labels.space import TACO_LABELS
from road_aar.scoring.thresholds import DEFAULT_THRESHOLD


def summary(truth: np.ndarray, scores: np.ndarray) -> str:
    """Describe (clips, classes) scores. The interval is from resampling the clips."""
    draws = np.random.default_rng(0).integers(len(truth), size=(1000, len(truth)))
    resampled = [_pooled_ap(truth[rows], scores[rows]) for rows in draws if truth[rows].any()]
    low, high = np.quantile(resampled, [0.025, 0.975])
    reported = scores >= DEFAULT_THRESHOLD
    return (
        f"pooled AP {_pooled_ap(truth, scores):.3f} ({low:.2f} to {high:.2f}); "
        f"{truth[reported].sum()} of {reported.sum()} reported are right, of {truth.sum()} labels"
    )


def _pooled_ap(truth: np.ndarray, scores: np.ndarray) -> float:
    return float(average_precision_score(truth.ravel(), scores.ravel()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="a CSV of clips")
    parser.add_argument("--apart", nargs="*", default=[], metavar="PATTERN", help="clip ids to report separately")
    arguments = parser.parse_args()
    dataset = open_dataset(arguments.data)
    ids, labelled = [clip_id for split in SPLITS for clip_id in dataset.ids(split)], list(dataset.label_space.classes)
    truth = np.zeros((len(ids), len(TACO_LABELS.classes)), bool)
    labels = [dataset.labels(split, dataset.ids(split)).of(labelled) for split in SPLITS]
    truth[:, TACO_LABELS.columns(labelled)] = np.concatenate(labels)
    scores = {
        str(model): np.concatenate([road_aar.predict(model, arguments.data, split).values for split in SPLITS])
        for model in arguments.models
    }
    if len(scores) > 1:
        scores["their mean"] = np.mean(list(scores.values()), 0)
    is_apart = np.array([any(fnmatch.fnmatch(clip_id, each) for each in arguments.apart) for clip_id in ids])
    for title, rows in (("clips", ~is_apart), ("clips kept apart", is_apart)):
        if rows.any():
            print(f"{rows.sum()} {title}; chance is {truth[rows].mean():.3f}")
            for name, values in scores.items():
                print(f"  {name}: {summary(truth[rows], values[rows])}")


if __name__ == "__main__":
    main()
