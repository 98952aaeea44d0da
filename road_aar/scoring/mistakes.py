"""Error analysis: which activities are mistaken for which, and which clips have the worst errors."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from road_aar.labels.factors import factors_of


class Confusion(NamedTuple):
    """A class that was `missed`, a class that was wrongly predicted (`claimed`) with it, and how they differ."""

    kind: str
    missed: str
    claimed: str


def kind_of(missed: str, claimed: str) -> str | None:
    """Return a phrase for the one way in which two activities differ, such as "reversed direction".

    Return None if they differ in more than one way, and "another class" if either is a custom class.
    """
    one, other = factors_of(missed), factors_of(claimed)
    if not (one and other):
        return "another class"
    if one.route == other.route:
        if one.agent_type[0] == other.agent_type[0]:
            return "single against group"
        return "car against two-wheeler" if one.agent_type[1:] == other.agent_type[1:] else None
    if one.agent_type != other.agent_type:
        return None
    if (one.origin, one.destination) == (other.destination, other.origin):
        return "reversed direction"
    if one.origin == other.origin:
        return "other destination"
    if one.destination == other.destination:
        return "other origin"
    return None


def confusions(truth: np.ndarray, claimed: np.ndarray, classes: Sequence[str]) -> Counter[Confusion]:
    """Count, for each pair of similar classes, the clips in which one was missed and the other wrongly predicted.

    `truth` holds the labels and `claimed` the thresholded predictions. Both are boolean, (clips, classes). Two
    classes are similar if `kind_of` names their difference.
    """
    pair_counts = (truth & ~claimed).T.astype(np.float32) @ (claimed & ~truth).astype(np.float32)
    return Counter(
        {
            Confusion(kind, classes[row], classes[column]): int(pair_counts[row, column])
            for row, column in np.argwhere(pair_counts).tolist()
            if (kind := kind_of(classes[row], classes[column]))
        }
    )


def worst_clips(truth: np.ndarray, scores: np.ndarray, claimed: np.ndarray, count: int) -> list[int]:
    """Return the row indices of up to `count` clips with the largest errors, worst first.

    A clip's error is the sum of |label - score| over the classes for which the thresholded prediction, `claimed`, is
    wrong. Clips without an error are left out. All three arrays are (clips, classes).
    """
    errors = (np.abs(truth - scores) * (truth != claimed)).sum(1)
    return [int(row) for row in np.argsort(-errors, kind="stable")[:count] if errors[row] > 0]
