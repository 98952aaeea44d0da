"""Confidence intervals for a mAP, and for the difference between two, by bootstrapping over clips."""

import numpy as np

RESAMPLES = 1000
_CACHED_ROWS = 64  # This many rows of weights fit into the CPU's cache.


def weighted_average_precisions(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each class's average precision under each weighting of the clips, as (weightings, classes).

    `truth` and `scores` are (clips, classes). `weights`, (weightings, clips), says how many times each clip counts.
    A class without a positive gets NaN.

    The values equal those of scikit-learn's `average_precision_score`, which would take a minute for the 64,000 that
    a bootstrap needs. The APs that are reported still come from scikit-learn.
    """
    result, counts = np.full((len(weights), truth.shape[1]), np.nan), weights.astype(np.int32)
    for column in np.flatnonzero(truth.any(0)):
        order = np.argsort(-scores[:, column])
        ranked, positives = -scores[order, column], np.flatnonzero(truth[order, column])
        # Only the positives' distinct scores matter as thresholds. Each takes in all clips that tie with it.
        ends, firsts = np.unique(np.searchsorted(ranked, ranked[positives], "right"), return_index=True)
        starts = np.append(0, ends[:-1])
        for rows in (slice(row, row + _CACHED_ROWS) for row in range(0, len(counts), _CACHED_ROWS)):
            hits = np.add.reduceat(counts[rows].take(order[positives], 1), firsts, 1, np.int32)
            taken = np.add.reduceat(counts[rows].take(order[: ends[-1]], 1), starts, 1, np.int32).cumsum(1)
            with np.errstate(invalid="ignore"):
                result[rows, column] = (hits * (hits.cumsum(1) / taken.clip(1))).sum(1) / hits.sum(1)
    return result


def resampled_maps(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return an array, (1 + RESAMPLES,), of the mAP on all clips followed by the mAP of each bootstrap resample.

    `truth` and `scores` are (clips, classes). Calls with the same number of clips draw the same resamples, so two
    results can be subtracted for a paired comparison.
    """
    clips = len(truth)
    weights = np.vstack([np.ones(clips), np.random.default_rng(0).multinomial(clips, [1 / clips] * clips, RESAMPLES)])
    return np.ma.masked_invalid(weighted_average_precisions(truth, scores, weights)).mean(1).filled(np.nan)


def interval(resampled: np.ndarray) -> list[float]:
    """Return the 95% confidence interval, [low, high], from a result of `resampled_maps` or a difference of two.

    The percentiles are shifted so that the resamples' mean lies on the estimate, `resampled[0]`. That removes a
    bias: with few positives, a resample's AP is higher on average than that of the whole split.
    """
    draws = resampled[1:][~np.isnan(resampled[1:])]
    return (np.quantile(draws, [0.025, 0.975]) - draws.mean() + resampled[0]).tolist()
