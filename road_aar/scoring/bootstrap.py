"""How sure a mAP is, and a difference between two: the bootstrap over clips."""

import numpy as np

RESAMPLES = 1000
_CACHED_ROWS = 64  # so many rows of weights stay in the CPU's cache


def weighted_precisions(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """scikit-learn's `average_precision_score` for each row of clips' counts: (rows, classes), NaN with no positive.

    A bootstrap needs 64,000 of these, for which scikit-learn would take a minute. No reported AP comes from here.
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


def resampled_maps(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The mAP, and then that of each resample. Every call draws the same resamples, so results are paired."""
    clips = len(truth)
    weights = np.vstack([np.ones(clips), np.random.default_rng(0).multinomial(clips, [1 / clips] * clips, RESAMPLES)])
    return np.ma.masked_invalid(weighted_precisions(truth, scores, weights)).mean(1).filled(np.nan)


def interval(resampled: np.ndarray) -> list[float]:
    """95%, centred on the estimate: with few positives, a resample's AP is higher on average than the split's."""
    draws = resampled[1:][~np.isnan(resampled[1:])]
    return (np.quantile(draws, [0.025, 0.975]) - draws.mean() + resampled[0]).tolist()
