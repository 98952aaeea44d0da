"""AP over events in time, and false alarms. An event is a stretch of a recording in which a class happens."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from road_aar.data.readers.base import TIME_SLACK

type Span = tuple[float, float]  # start and end, in seconds

OVERLAPS = (0.1, 0.3, 0.5)  # intersection over union in time, which a detection needs to match an event


class Detection(NamedTuple):
    score: float
    stretch: int  # of labelled time
    start: float
    end: float


def merged(spans: Iterable[Span]) -> list[Span]:
    """Spans that overlap or touch become one."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1] + TIME_SLACK:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def peaks(values: np.ndarray, follows: np.ndarray) -> list[tuple[float, int, int]]:
    """The score, first and last segment of each peak, which reaches as far as the scores stay over half its height.

    Unlike the runs over a threshold, peaks can be ranked. One whose reach meets a higher peak's is a part of that.
    """
    is_taken, found = np.zeros(len(values), bool), []
    for peak in np.argsort(-values, kind="stable").tolist():
        if is_taken[peak] or not values[peak]:
            continue
        first, last, half = peak, peak, values[peak] / 2
        while follows[first] and values[first - 1] >= half and not is_taken[first]:
            first -= 1
        while last + 1 < len(values) and follows[last + 1] and values[last + 1] >= half and not is_taken[last]:
            last += 1
        if not is_taken[first] and not is_taken[last]:
            found.append((float(values[peak]), first, last))
        is_taken[first : last + 1] = True
    return found


def event_precision(detections: Sequence[Detection], events: Sequence[Sequence[Span]], overlap: float) -> float | None:
    """One class's AP. `events` are those of each stretch. Each detection takes its best free event, surest first."""
    free, total, is_right = [list(each) for each in events], sum(map(len, events)), []
    ranked = sorted(detections, reverse=True)
    for _, stretch, start, end in ranked:
        shares = [(min(end, b) - max(start, a)) / (max(end, b) - min(start, a)) for a, b in free[stretch]]
        is_right.append(max(shares, default=0) >= overlap - 1e-9)
        if is_right[-1]:
            del free[stretch][int(np.argmax(shares))]
    if not any(is_right):
        return 0.0 if total else None
    return float(average_precision_score(is_right, [each.score for each in ranked]) * sum(is_right) / total)
