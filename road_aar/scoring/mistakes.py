"""Which activities are taken for which, and which clips go most wrong."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from road_aar.labels.factors import factors_of


class Confusion(NamedTuple):
    kind: str
    missed: str
    claimed: str


def kind_of(missed: str, claimed: str) -> str | None:
    """How two activities differ, if it is in one thing."""
    one, other = factors_of(missed), factors_of(claimed)
    if not (one and other):
        return "another class"
    if one.route == other.route:
        if one.agent[0] == other.agent[0]:
            return "single against group"
        return "car against two-wheeler" if one.agent[1:] == other.agent[1:] else None
    if one.agent != other.agent:
        return None
    if (one.origin, one.destination) == (other.destination, other.origin):
        return "reversed direction"
    return (
        "other destination"
        if one.origin == other.origin
        else "other origin"
        if one.destination == other.destination
        else None
    )


def confusions(truth: np.ndarray, claimed: np.ndarray, classes: Sequence[str]) -> Counter[Confusion]:
    """How many clips have an activity missed and a similar one wrongly claimed. Both are (clips, classes) bool."""
    together = (truth & ~claimed).T.astype(np.float32) @ (claimed & ~truth).astype(np.float32)
    return Counter(
        {
            Confusion(kind, classes[row], classes[column]): int(together[row, column])
            for row, column in np.argwhere(together).tolist()
            if (kind := kind_of(classes[row], classes[column]))
        }
    )


def worst_clips(truth: np.ndarray, scores: np.ndarray, claimed: np.ndarray, count: int) -> list[int]:
    """By the sum of their mistakes, each weighted by how sure it is."""
    errors = (np.abs(truth - scores) * (truth != claimed)).sum(1)
    return [int(row) for row in np.argsort(-errors, kind="stable")[:count] if errors[row] > 0]
