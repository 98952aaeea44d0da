"""Average precision for locating events in time. An event is a span of a recording in which a class occurs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from road_aar.data.readers.base import TIME_SLACK

type Span = tuple[float, float]  # start and end, in seconds

OVERLAPS = (0.1, 0.3, 0.5)  # thresholds of temporal IoU, from which a detection matches an event


class Detection(NamedTuple):
    """A predicted event of one class, with its score and its start and end in seconds."""

    score: float
    stretch: int  # the index of the stretch of labelled time that it lies in
    start: float
    end: float


def merged(spans: Iterable[Span]) -> list[Span]:
    """Return the spans in order of time, with those that overlap or touch merged into one."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1] + TIME_SLACK:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def peaks(values: np.ndarray, follows: np.ndarray) -> list[tuple[float, int, int]]:
    """Find the peaks in one class's scores, and return each as (score, first segment, last segment), highest first.

    `values` holds a score per segment, and `follows` marks the segments that continue the previous one without a
    gap. A peak extends for as long as the scores stay at or above half of its height. If it then meets a higher
    peak, it counts as a part of that one. Unlike runs above a threshold, peaks can be ranked, which AP needs.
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


def event_average_precision(
    detections: Sequence[Detection], events: Sequence[Sequence[Span]], overlap: float
) -> float | None:
    """Return one class's average precision over events, or None if the class has no events.

    `events` lists the true events of each stretch of labelled time. In order of descending score, each detection
    takes the unmatched event of its stretch with the highest temporal IoU, if that IoU reaches `overlap`. Events
    that stay unmatched lower the AP.
    """
    unmatched, total, is_match = [list(each) for each in events], sum(map(len, events)), []
    ranked = sorted(detections, reverse=True)
    for _, stretch, start, end in ranked:
        ious = [(min(end, b) - max(start, a)) / (max(end, b) - min(start, a)) for a, b in unmatched[stretch]]
        is_match.append(max(ious, default=0) >= overlap - 1e-9)
        if is_match[-1]:
            del unmatched[stretch][int(np.argmax(ious))]
    if not any(is_match):
        return 0.0 if total else None
    return float(average_precision_score(is_match, [each.score for each in ranked]) * sum(is_match) / total)
