"""The challenge's metric: scikit-learn's average precision, averaged over classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from road_aar.data.dataset import Dataset
from road_aar.data.splits import sha256
from road_aar.errors import UserError
from road_aar.scoring.scores import Scores
from road_aar.taxonomy import AGENTS, COLUMN, classes_of


def average_precisions(truth: np.ndarray, scores: np.ndarray) -> list[float | None]:
    """For each column of (clips, classes). A class without a positive has none."""
    from sklearn.metrics import average_precision_score  # slow to import, and most commands never need it

    return [
        float(average_precision_score(labels, values)) if labels.any() else None
        for labels, values in zip(truth.T, scores.T, strict=True)
    ]


def mean_of(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def mean_average_precision(truth: np.ndarray, scores: np.ndarray) -> float | None:
    return mean_of(average_precisions(truth, scores))


def evaluate(scores: Scores, dataset: Dataset, split: str) -> dict[str, Any]:
    """mAP over the classes in `scores`, each agent's mAP and each class's AP, with what they rest on."""
    ids = dataset.ids(split)
    truth = dataset.labels(split, ids).activities[:, [COLUMN[name] for name in scores.classes]]
    per_class = dict(zip(scores.classes, average_precisions(truth, scores.table(ids, scores.classes)), strict=True))
    if not truth.any():
        raise UserError(f"None of these classes has a positive in {dataset.label_file(split)}, so there is no mAP.")
    return {
        "mAP": mean_of(list(per_class.values())),
        **{f"mAP@{agent}": mean_of([per_class.get(name) for name in classes_of(agent)]) for agent in AGENTS},
        "AP": per_class,
        "classes_without_positives": [name for name, value in per_class.items() if value is None],
        "split": split,
        "clips": len(ids),
        "label_file": dataset.label_file(split).name,
        "label_sha256": sha256(dataset.label_file(split)),
        "synthetic": dataset.synthetic or bool(scores.about.get("synthetic")),
        "held_out": scores.about.get("held_out"),
        "filled": scores.about.get("filled", []),
    }
