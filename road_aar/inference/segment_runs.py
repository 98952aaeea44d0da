"""Finds the runs of consecutive segments in which a class's score reaches its threshold."""

import numpy as np


def continues_previous(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return a mask, (segments,), of the segments that overlap or touch the previous one. The first is False."""
    follows = np.zeros(len(starts), bool)
    follows[1:] = starts[1:] <= ends[:-1]
    return follows


def threshold_runs(values: np.ndarray, reached: np.ndarray, follows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Find the runs of consecutive segments in which a class reaches its threshold.

    `values` holds the scores and `reached` marks those that reach the threshold. Both are (classes, segments).
    `follows`, (segments,), marks the segments that continue the previous one without a gap.

    Return four index arrays with one entry per run: its class, and its first, last and highest-scoring segment.
    """
    chosen = np.flatnonzero(reached)
    class_index, segment = np.divmod(chosen, reached.shape[1])
    is_first = (np.diff(chosen, prepend=-2) > 1) | ~follows[segment]
    by_run_and_value = np.lexsort((-values[class_index, segment], is_first.cumsum()))
    return class_index[is_first], segment[is_first], segment[np.roll(is_first, -1)], segment[by_run_and_value[is_first]]
