"""An index against labels with times: AP over events, and false alarms per hour. See docs/search.md."""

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
from road_aar.inference.recognition import following, runs
from road_aar.scoring.event_metrics import OVERLAPS, Detection, Span, event_precision, merged, peaks
from road_aar.scoring.thresholds import require_threshold
from road_aar.storage.footage import Footage, share_frames


@dataclass
class _Recording:
    name: str
    rows: list[tuple[Span, set[str]]] = field(default_factory=list)  # its labelled clips, with their activities


@dataclass
class _ClassTally:
    events: list[list[Span]] = field(default_factory=list)  # of each stretch of labelled time
    detections: list[Detection] = field(default_factory=list)
    found: int = 0  # events that a hit overlaps
    false_alarms: int = 0


def evaluate_events(
    index: Index, dataset: Dataset, split: str, *, threshold: float | None = None, whole: bool = False
) -> dict[str, Any]:
    """Only the time that the split's clips cover counts, unless their recordings are labelled `whole`."""
    require_threshold(threshold)
    if lacking := [name for name in dataset.label_space.classes if name not in index.classes]:
        raise UserError(f"The model of {index.folder} lacks these classes of the labels: {listing(lacking)}.")
    recordings, seconds = _recordings(dataset, split), 0.0
    tallies = {name: _ClassTally() for name in dataset.label_space.classes}
    for recording, rows in _scores_of(index, recordings, list(tallies)):
        starts, ends = rows["start"].to_numpy(), rows["end"].to_numpy()
        scores = {name: rows[score_column(name)].to_numpy() for name in tallies}
        labelled = [((start, min(end, ends[-1])), names) for (start, end), names in recording.rows if start < ends[-1]]
        for first, last in [(0, ends[-1])] if whole else merged(span for span, _ in labelled):
            seconds += last - first
            clipped = np.stack([starts, ends], 1).clip(first, last)
            # A segment counts if the stretch covers over half of it, or it covers over half of the stretch.
            inside = np.diff(clipped)[:, 0] > np.minimum(ends - starts, last - first) / 2 + 1e-3
            for name, tally in tallies.items():
                events = merged(span for span, names in labelled if name in names and first <= span[0] < last)
                least = index.settings.thresholds[name] if threshold is None else threshold
                _add_stretch(tally, events, clipped[inside], scores[name][inside], least)
    return _summary(tallies, seconds / 3600) | {
        "index": str(index.folder),
        "split": split,
        "recordings": len(recordings),
        "held_out": not share_frames(index.settings.trained_on, _footage(dataset, split, recordings, whole)),
        "synthetic": dataset.synthetic,
    }


def _recordings(dataset: Dataset, split: str) -> dict[str, _Recording]:
    """By the fingerprint of their content."""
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


def _footage(dataset: Dataset, split: str, recordings: dict[str, _Recording], whole: bool) -> list[Footage]:
    if whole:
        return [Footage(each, 0, np.iinfo(int).max) for each in recordings]
    return [copy.footage for clip in dataset.listed(split) for copy in clip.copies]


def _scores_of(
    index: Index, recordings: dict[str, _Recording], classes: list[str]
) -> Iterator[tuple[_Recording, pa.Table]]:
    left = dict(recordings)
    for part in index.parts():
        with index.reading(part) as file:
            is_wanted = pc.is_in(file.read(["footage"])["footage"], pa.array(list(left), pa.string()))
            if not pc.any(is_wanted).as_py():
                continue
            rows = file.read(["footage", "segment", "start", "end", *map(score_column, classes)]).filter(is_wanted)
        for first, after in pairwise([*first_rows(rows), len(rows)]):
            if recording := left.pop(rows["footage"][first].as_py(), None):
                yield recording, rows[first:after]
    if left:
        raise UserError(f"{index.folder} has no scores for {listing(each.name for each in left.values())}. Scan them.")


def _add_stretch(tally: _ClassTally, events: list[Span], spans: np.ndarray, values: np.ndarray, least: float) -> None:
    """`spans` and `values` are those of the segments in one stretch of labelled time."""
    starts, ends = spans.T
    follows = following(starts, ends)
    number = len(tally.events)
    tally.events.append(events)
    tally.detections += [Detection(score, number, starts[a], ends[b]) for score, a, b in peaks(values, follows)]
    _, first, last, _ = runs(values[None], values[None] >= least, follows)
    event_starts, event_ends = np.reshape(events, (-1, 2)).T
    overlaps = (starts[first, None] < event_ends) & (event_starts < ends[last, None])
    tally.found += int(overlaps.any(0).sum())
    tally.false_alarms += int((~overlaps.any(1)).sum())


def _summary(tallies: dict[str, _ClassTally], hours: float) -> dict[str, Any]:
    by_class: dict[str, dict[str, Any]] = {
        name: {
            "events": sum(map(len, tally.events)),
            "found": tally.found,
            "false_alarms": tally.false_alarms,
            "false_alarms_per_hour": tally.false_alarms / hours,
            **{f"event_AP@{each}": event_precision(tally.detections, tally.events, each) for each in OVERLAPS},
        }
        for name, tally in tallies.items()
    }
    happening = [each for each in by_class.values() if each["events"]]
    totals = {key: sum(each[key] for each in by_class.values()) for key in happening[0] if "@" not in key}
    means = {key: float(np.mean([each[key] for each in happening])) for key in happening[0] if "@" in key}
    return means | totals | {"hours": float(hours), "classes": by_class}
