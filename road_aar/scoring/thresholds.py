"""Choosing the thresholds that turn probabilities into yes-or-no decisions."""

import numpy as np

from road_aar.errors import UserError

DEFAULT_THRESHOLD = 0.5
# A threshold moves only part of the way to the one with the best F1. That step is halved at this many clips, and
# halved again at this many examples, which are the positives or the negatives, whichever are fewer.
_HALF_WAY_CLIPS, _HALF_WAY_EXAMPLES = 30, 3
_MARGIN = 0.01  # No threshold comes nearer than this to 0 or 1.
# A threshold moves only if the best F1 closes this fraction of the gap between 1 and the F1 of always predicting yes.
_MIN_GAIN = 0.1


def choose_thresholds(truth: np.ndarray, scores: np.ndarray) -> list[float]:
    """Return a decision threshold for each class, as near to the one with the best F1 as the evidence supports.

    `truth` and `scores` are (clips, classes). The default first moves toward the best threshold for all classes
    together, and from there toward each class's own. Both steps are taken in log-odds. They are short when there are
    few clips, few positives or few negatives.
    """
    confidence = len(truth) / (len(truth) + _HALF_WAY_CLIPS)
    shared = _move_toward_best_f1(DEFAULT_THRESHOLD, truth.ravel(), scores.ravel(), confidence)
    return [
        _move_toward_best_f1(shared, labels, values, confidence)
        for labels, values in zip(truth.T, scores.T, strict=True)
    ]


def best_f1(labels: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Return the highest F1 that any threshold gives on the scores in `values`, and that threshold.

    Both arrays are one-dimensional. The threshold lies midway between the lowest accepted score and the highest
    rejected one.
    """
    order = np.argsort(-values)
    ranked = np.append(values[order].astype(np.float64), -1e-9)
    f1 = 2 * labels[order].cumsum() / (labels.sum() + np.arange(1, len(labels) + 1))
    last = np.where(ranked[:-1] > ranked[1:], f1, -1).argmax()
    return float(f1[last]), max(0.0, float(ranked[last : last + 2].mean()))


def _move_toward_best_f1(start: float, labels: np.ndarray, values: np.ndarray, confidence: float) -> float:
    """Return a threshold between `start` and the one with the best F1, interpolated in log-odds.

    The step grows with `confidence`, from 0 to 1, and with the count of the rarer label. Return `start` if all
    labels are equal, or if the best F1 is hardly better than that of always predicting yes.
    """
    positives = int(labels.sum())
    examples = min(positives, len(labels) - positives)
    if not examples:
        return start
    f1, best = best_f1(labels, values)
    all_positive_f1 = 2 * positives / (positives + len(labels))
    if f1 - all_positive_f1 < _MIN_GAIN * (1 - all_positive_f1):
        return start  # The scores barely separate the positives from the negatives.
    weight = confidence * examples / (examples + _HALF_WAY_EXAMPLES)
    return float(1 / (1 + np.exp(-((1 - weight) * _log_odds(start) + weight * _log_odds(best)))))


def _log_odds(probability: float) -> float:
    """Return the logit of `probability`, which is first clipped to stay `_MARGIN` away from 0 and 1."""
    probability = min(max(probability, _MARGIN), 1 - _MARGIN)
    return float(np.log(probability / (1 - probability)))


def require_threshold(threshold: float | None) -> None:
    """Raise `UserError` unless a threshold that the user gave is from 0 to 1. None, for the model's own, is allowed."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"--threshold is {threshold}, but must be from 0 to 1.")
