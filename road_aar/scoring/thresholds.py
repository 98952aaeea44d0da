"""Turning scores into decisions."""

import numpy as np

DEFAULT = 0.5
_ENOUGH_POSITIVES = 5


def best_thresholds(truth: np.ndarray, scores: np.ndarray) -> list[float]:
    """For each column of (clips, classes), the threshold with the best F1.

    A class with few positives takes the one that is best for all classes together.
    """
    pooled = _best(truth.ravel(), scores.ravel()) if truth.any() else DEFAULT
    return [
        _best(labels, values) if labels.sum() >= _ENOUGH_POSITIVES else pooled
        for labels, values in zip(truth.T, scores.T, strict=True)
    ]


def _best(labels: np.ndarray, values: np.ndarray) -> float:
    """Midway between the lowest score that is taken and the highest that is not."""
    order = np.argsort(-values)
    ranked = np.append(values[order].astype(np.float64), -1e-9)
    f1 = 2 * labels[order].cumsum() / (labels.sum() + np.arange(1, len(labels) + 1))
    last = np.where(ranked[:-1] > ranked[1:], f1, -1).argmax()
    return max(0.0, float(ranked[last : last + 2].mean()))
