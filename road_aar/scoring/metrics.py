"""The challenge's metric: scikit-learn's average precision, averaged over classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.taco_files import sha256
from road_aar.errors import UserError, listing
from road_aar.labels.atomic_activities import AGENTS, classes_of
from road_aar.scoring.scores import Scores

_CACHED_ROWS = 64  # so many rows of weights stay in the CPU's cache


def average_precisions(truth: np.ndarray, scores: np.ndarray) -> list[float | None]:
    """For each column of (clips, classes). A class without a positive has none."""
    values = weighted_precisions(truth, scores, np.ones((1, len(truth))))[0]
    return [None if np.isnan(value) else float(value) for value in values]


def weighted_precisions(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """scikit-learn's `average_precision_score` for each row of clips' counts: (rows, classes), NaN with no positive.

    scikit-learn takes longer to import than all else in `evaluate`, and a bootstrap needs 64,000 of these.
    """
    result, counts = np.full((len(weights), truth.shape[1]), np.nan), weights.astype(np.int32)
    for column in np.flatnonzero(truth.any(0)):
        order = np.argsort(-scores[:, column])
        ranked, positives = -scores[order, column], np.flatnonzero(truth[order, column])
        # Each threshold adds some positives, with all clips down to the last that ties with them.
        ends, firsts = np.unique(np.searchsorted(ranked, ranked[positives], "right"), return_index=True)
        starts = np.append(0, ends[:-1])
        for rows in (slice(row, row + _CACHED_ROWS) for row in range(0, len(counts), _CACHED_ROWS)):
            hits = np.add.reduceat(counts[rows].take(order[positives], 1), firsts, 1, np.int32)
            taken = np.add.reduceat(counts[rows].take(order[: ends[-1]], 1), starts, 1, np.int32).cumsum(1)
            with np.errstate(invalid="ignore"):
                result[rows, column] = (hits * (hits.cumsum(1) / taken.clip(1))).sum(1) / hits.sum(1)
    return result


def mean_of(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def mean_average_precision(truth: np.ndarray, scores: np.ndarray) -> float | None:
    return mean_of(average_precisions(truth, scores))


def evaluate(scores: Scores, dataset: Dataset, split: str) -> dict[str, Any]:
    """mAP over the classes in `scores`, each agent's mAP and each class's AP, with what they rest on."""
    ids = dataset.ids(split)
    truth = dataset.labels(split, ids).of(scores.classes)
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
        "occlusion": scores.about.get("occlusion"),
        "filled": scores.about.get("filled", []),
    }


def caveats(about: dict[str, Any]) -> list[str]:
    """What a reader of these scores or metrics must know."""
    lines = []
    if about.get("synthetic"):
        lines.append("These are synthetic scenes; this is not a TACO result.")
    if occlusion := about.get("occlusion"):
        lines.append(f"The clips were occluded on purpose, by {occlusion}.")
    if about.get("held_out") is False:
        lines.append("Not held out: a model trained on these clips, or the fusion was fitted on them.")
    if filled := about.get("filled"):
        lines.append(
            f"{len(filled)} clips had no frames, and got each class's training frequency: {listing(filled, 3)}."
        )
    if left_out := about.get("classes_without_positives"):
        lines.append(f"Left out of the mAP, for lack of a positive: {listing(left_out, 64)}.")
    return lines
