"""Evaluating an index against labels with times: event AP and false alarms per hour. See docs/search.md."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from road_aar.archive.index import Index, first_rows, score_column
from road_aar.data.clips import TimedClip
from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError, listing
from road_aar.inference.segment_runs import continues_previous, threshold_runs
from road_aar.scoring.event_metrics import OVERLAPS, Detection, Span, event_average_precision, merged, peaks
from road_aar.scoring.thresholds import require_threshold
from road_aar.storage.footage import Footage, share_frames


@dataclass
class _Recording:
    """A labelled video or folder of frames, with the time spans that the dataset labels in it."""

    name: str
    rows: list[tuple[Span, set[str]]] = field(default_factory=list)  # Each is a labelled span and its activities.


@dataclass
class _ClassTally:
    """One class's true events, detections and counts, accumulated over all evaluated footage."""

    events: list[list[Span]] = field(default_factory=list)  # There is one list for each stretch of labelled time.
    detections: list[Detection] = field(default_factory=list)
    found: int = 0  # This counts the events that a hit overlaps.
    false_alarms: int = 0


def evaluate_events(
    index: Index, dataset: Dataset, split: str, *, threshold: float | None = None, whole: bool = False
) -> dict[str, Any]:
    """Evaluate an index's scores against a split's labelled events, and return the metrics.

    The result has the mean `event_AP@...` at each temporal IoU, the totals of `events`, `found` events and
    `false_alarms`, `false_alarms_per_hour`, and the same figures for each class under `classes`.

    Only the time that the split's clips cover counts, unless `whole` says that their recordings are fully labelled.
    `threshold` replaces the model's own thresholds for `found` and `false_alarms`; AP uses no threshold.
    """
    require_threshold(threshold)
    if missing := [name for name in dataset.label_space.classes if name not in index.classes]:
        raise UserError(f"The model of {index.folder} lacks these classes of the labels: {listing(missing)}.")
    recordings, seconds = _labelled_recordings(dataset, split), 0.0
    tallies = {name: _ClassTally() for name in dataset.label_space.classes}
    for recording, rows in _index_rows_by_recording(index, recordings, list(tallies)):
        starts, ends = rows["start"].to_numpy(), rows["end"].to_numpy()
        scores = {name: rows[score_column(name)].to_numpy() for name in tallies}
        labelled = [((start, min(end, ends[-1])), names) for (start, end), names in recording.rows if start < ends[-1]]
        stretches = [(0, ends[-1])] if whole else merged(span for span, _ in labelled)
        for first, last in stretches:
            seconds += last - first
            clipped = np.stack([starts, ends], 1).clip(first, last)
            # A segment counts if the stretch covers over half of it, or it covers over half of the stretch.
            inside = np.diff(clipped)[:, 0] > np.minimum(ends - starts, last - first) / 2 + 1e-3
            for name, tally in tallies.items():
                events = merged(span for span, names in labelled if name in names and first <= span[0] < last)
                class_threshold = index.settings.thresholds[name] if threshold is None else threshold
                _add_stretch(tally, events, clipped[inside], scores[name][inside], class_threshold)
    return _summary(tallies, seconds / 3600) | {
        "index": str(index.folder),
        "split": split,
        "recordings": len(recordings),
        "held_out": not share_frames(index.settings.trained_on, _evaluated_footage(dataset, split, recordings, whole)),
        "synthetic": dataset.synthetic,
    }


def _labelled_recordings(dataset: Dataset, split: str) -> dict[str, _Recording]:
    """Group a split's labelled clips by the recording that they come from, keyed by its content fingerprint.

    A clip without times spans its whole recording.
    """
    clips, classes = dataset.listed(split), dataset.label_space.classes
    labels = dataset.labels(split, [clip.id for clip in clips]).of(list(classes))
    recordings: dict[str, _Recording] = {}
    for clip, marks in zip(clips, labels, strict=True):
        span = (clip.start, clip.end) if isinstance(clip, TimedClip) else (0.0, np.inf)
        if not clip.copies:
            raise UserError(f"{clip.path} is labelled, but has no frames. Restore it, or take out its rows.")
        recording = recordings.setdefault(clip.copies[0].footage.fingerprint, _Recording(str(clip.path)))
        recording.rows.append((span, {name for name, mark in zip(classes, marks, strict=True) if mark}))
    return recordings


def _evaluated_footage(dataset: Dataset, split: str, recordings: dict[str, _Recording], whole: bool) -> list[Footage]:
    """Return the frame ranges that are evaluated, to check whether the model trained on any of them.

    They are the entire recordings if `whole` is set, and otherwise the split's clips.
    """
    if whole:
        return [Footage(each, 0, np.iinfo(int).max) for each in recordings]
    return [copy.footage for clip in dataset.listed(split) for copy in clip.copies]


def _index_rows_by_recording(
    index: Index, recordings: dict[str, _Recording], classes: list[str]
) -> Iterator[tuple[_Recording, pa.Table]]:
    """Yield each recording with its rows of the index, which hold the segments' times and scores for `classes`.

    Recordings are matched by content fingerprint. Raise `UserError` at the end if the index lacks any of them.
    """
    remaining = dict(recordings)
    for part in index.parts():
        with index.reading(part) as file:
            is_wanted = pc.is_in(file.read(["footage"])["footage"], pa.array(list(remaining), pa.string()))
            if not pc.any(is_wanted).as_py():
                continue
            rows = file.read(["footage", "segment", "start", "end", *map(score_column, classes)]).filter(is_wanted)
        for first, after in pairwise([*first_rows(rows), len(rows)]):
            if recording := remaining.pop(rows["footage"][first].as_py(), None):
                yield recording, rows[first:after]
    if remaining:
        names = listing(each.name for each in remaining.values())
        raise UserError(f"{index.folder} has no scores for {names}. Scan them.")


def _add_stretch(
    tally: _ClassTally, events: list[Span], spans: np.ndarray, values: np.ndarray, threshold: float
) -> None:
    """Add one class's events, detections, found events and false alarms in one labelled stretch to `tally`.

    `spans` has the start and end of each segment in the stretch, with shape (segments, 2), and `values` has their
    scores. Every peak of the scores is a detection. A run of segments that reach `threshold` is a hit, which either
    overlaps an event or is a false alarm.
    """
    starts, ends = spans.T
    follows = continues_previous(starts, ends)
    number = len(tally.events)
    tally.events.append(events)
    tally.detections += [Detection(score, number, starts[a], ends[b]) for score, a, b in peaks(values, follows)]
    _, first, last, _ = threshold_runs(values[None], values[None] >= threshold, follows)
    event_starts, event_ends = np.reshape(events, (-1, 2)).T
    overlaps = (starts[first, None] < event_ends) & (event_starts < ends[last, None])
    tally.found += int(overlaps.any(0).sum())
    tally.false_alarms += int((~overlaps.any(1)).sum())


def _summary(tallies: dict[str, _ClassTally], hours: float) -> dict[str, Any]:
    """Turn the classes' tallies over `hours` of footage into overall metrics, with each class's under `classes`.

    Counts and false alarms per hour are summed over all classes. AP is averaged over the classes that have events.
    """
    by_class: dict[str, dict[str, Any]] = {
        name: {
            "events": sum(map(len, tally.events)),
            "found": tally.found,
            "false_alarms": tally.false_alarms,
            "false_alarms_per_hour": tally.false_alarms / hours,
            **{f"event_AP@{each}": event_average_precision(tally.detections, tally.events, each) for each in OVERLAPS},
        }
        for name, tally in tallies.items()
    }
    with_events = [each for each in by_class.values() if each["events"]]
    totals = {key: sum(each[key] for each in by_class.values()) for key in with_events[0] if "@" not in key}
    means = {key: float(np.mean([each[key] for each in with_events])) for key in with_events[0] if "@" in key}
    return means | totals | {"hours": float(hours), "classes": by_class}
