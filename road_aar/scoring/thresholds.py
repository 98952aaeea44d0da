"""Turning scores into decisions."""

import numpy as np

from road_aar.errors import UserError

DEFAULT = 0.5
# With this much evidence, a threshold moves half of the way to the one with the best F1.
_HALF_WAY_CLIPS, _HALF_WAY_EXAMPLES = 30, 3
_EXTREME = 0.01  # no threshold comes nearer to 0 or 1
_LEAST_GAIN = 0.1  # of the F1 that claiming everything falls short by


def choose_thresholds(truth: np.ndarray, scores: np.ndarray) -> list[float]:
    """For each column of (clips, classes), a threshold as near to the best F1 as the evidence supports.

    The default first moves toward the best threshold for all classes together, and from there toward each class's
    own. Both steps are in log-odds. They are short with few clips, or with few positives or negatives.
    """
    trust = len(truth) / (len(truth) + _HALF_WAY_CLIPS)
    shared = _moved(DEFAULT, truth.ravel(), scores.ravel(), trust)
    return [_moved(shared, labels, values, trust) for labels, values in zip(truth.T, scores.T, strict=True)]


def best_f1(labels: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The best F1 and its threshold: midway between the lowest score that is taken and the highest that is not."""
    order = np.argsort(-values)
    ranked = np.append(values[order].astype(np.float64), -1e-9)
    f1 = 2 * labels[order].cumsum() / (labels.sum() + np.arange(1, len(labels) + 1))
    last = np.where(ranked[:-1] > ranked[1:], f1, -1).argmax()
    return float(f1[last]), max(0.0, float(ranked[last : last + 2].mean()))


def _moved(start: float, labels: np.ndarray, values: np.ndarray, trust: float) -> float:
    positives = int(labels.sum())
    examples = min(positives, len(labels) - positives)
    if not examples:
        return start
    f1, best = best_f1(labels, values)
    claiming_everything = 2 * positives / (positives + len(labels))
    if f1 - claiming_everything < _LEAST_GAIN * (1 - claiming_everything):
        return start  # the scores tell too little apart
    share = trust * examples / (examples + _HALF_WAY_EXAMPLES)
    return float(1 / (1 + np.exp(-((1 - share) * _log_odds(start) + share * _log_odds(best)))))


def _log_odds(probability: float) -> float:
    probability = min(max(probability, _EXTREME), 1 - _EXTREME)
    return float(np.log(probability / (1 - probability)))


def require_threshold(threshold: float | None) -> None:
    """For one that a user gives in place of the model's own."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"--threshold is {threshold}, but must be from 0 to 1.")
