"""The result of recognising activities in one piece of footage. This module does not import torch."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from road_aar.data.readers.base import TIME_SLACK
from road_aar.errors import lost_stretches
from road_aar.inference.segment_runs import continues_previous, threshold_runs
from road_aar.labels.names import in_words


class Sighting(NamedTuple):
    """One occurrence of an activity: a time span in which its probability stays at or above the threshold."""

    activity: str
    start: float  # seconds
    end: float
    score: float  # the highest probability among its segments

    @property
    def description(self) -> str:
        """The activity as a phrase, such as "a car turns left from the far road"."""
        return in_words(self.activity)

    def as_json(self, agents: list[Agent]) -> dict[str, Any]:
        """Return a JSON-ready dict of the sighting's fields, its description, and the scores and boxes of `agents`."""
        listed = [{"score": score, "boxes": list(map(list, boxes))} for score, boxes in agents]
        return self._asdict() | {"description": self.description, "agents": listed}


class Box(NamedTuple):
    """A road user's bounding box at one time."""

    time: float  # seconds
    left: float  # pixels of the upright footage
    top: float
    right: float
    bottom: float


class Agent(NamedTuple):
    """A tracked road user that performs an activity."""

    score: float  # the probability that this road user does the activity
    boxes: list[Box]  # in order of time

    def box_at(self, time: float) -> np.ndarray | None:
        """Return the box at `time` as (left, top, right, bottom), interpolated linearly between detections.

        Return None if `time` is before the track's first box or after its last.
        """
        times, *sides = np.array(self.boxes).T
        if not times[0] - TIME_SLACK <= time <= times[-1] + TIME_SLACK:
            return None
        return np.array([np.interp(time, times, side) for side in sides])


type SegmentAgents = dict[str, list[Agent]]  # one segment's agents, by class name


@dataclass
class Recognition:
    """The activities that a model found in one video, folder of frames or array of frames.

    The footage is cut into overlapping segments, and each segment has a probability for each class. Use `scores` for
    the footage as a whole, `sightings` for what happens when, and `agents` for who does it.

    Attributes:
        name: The path of the footage, or `array` for frames that were passed in memory.
        classes: The class names, in the order of the columns of `timeline`.
        segments: The start and end of each segment, in seconds, in order of time.
        timeline: The probabilities, as an array of shape (segments, classes).
        thresholds: For each class name, the probability from which `sightings` reports the class by default.
        lost: The start and end, in seconds, of each damaged stretch of the footage. No segment covers these.
        segment_agents: For each segment, its agents by class name. The list is empty without a track model.
    """

    name: str
    classes: list[str]
    segments: list[tuple[float, float]]
    timeline: np.ndarray
    thresholds: dict[str, float]
    lost: list[tuple[float, float]] = field(default_factory=list)
    segment_agents: list[SegmentAgents] = field(default_factory=list)

    @property
    def scores(self) -> dict[str, float]:
        """The probability of each class in the whole footage, by class name: its maximum over the segments."""
        return dict(zip(self.classes, self.timeline.max(0).tolist(), strict=True))

    @property
    def damage(self) -> str:
        """A message for the user that lists the damaged stretches. It makes sense only if `lost` is not empty."""
        return f"{self.name} is cut short or damaged: {lost_stretches(self.lost)}. The rest was scored."

    def sightings(self, among: Collection[str] | None = None, threshold: float | None = None) -> list[Sighting]:
        """Return the activities that occur, ordered by start time and then by descending score.

        A `Sighting` is a run of consecutive segments in which one class's probability reaches its threshold. It has
        the `activity` (a class name), a `start` and an `end` in seconds, the run's highest `score`, and a
        `description` in words. A damaged stretch ends a run.

        `among` limits the result to those class names, and names that the model lacks are ignored. `threshold`
        replaces `thresholds` with one value for all classes.
        """
        starts, ends = np.array(self.segments).T
        among = [among] if isinstance(among, str) else among  # `in` would match a part of one name
        names = [name for name in self.classes if among is None or name in among]
        values = self.timeline.T[[self.classes.index(name) for name in names]]
        thresholds = [self.thresholds[name] if threshold is None else threshold for name in names]
        reached = values >= np.array(thresholds, values.dtype)[:, None]
        class_index, first, last, peak = threshold_runs(values, reached, continues_previous(starts, ends))
        rows = zip(
            class_index, starts[first].tolist(), ends[last].tolist(), values[class_index, peak].tolist(), strict=True
        )
        found = [Sighting(names[each], *row) for each, *row in rows]
        return sorted(found, key=lambda each: (each.start, -each.score))

    def agents(self, sighting: Sighting) -> list[Agent]:
        """Return the road users that perform the activity of `sighting`, the most probable first.

        Each `Agent` has a `score` and its `boxes` in order of time. A box is (time, left, top, right, bottom), in
        seconds and in pixels of the upright footage. The list is empty without a track model.
        """
        pairs = zip(self.segments, self.segment_agents, strict=False)
        in_sighting = (by_class for (start, end), by_class in pairs if sighting.start <= start and end <= sighting.end)
        return joined_agents(sighting.activity, in_sighting)

    def as_json(self, sightings: list[Sighting]) -> dict[str, Any]:
        """Return the result as a JSON-ready dict, as `recognize --json` gives it for each input.

        The keys are `input` (the name), `scores`, `activities` (the given `sightings`, each with its agents),
        `lost`, and `timeline` (each segment's start, end and scores).
        """
        return {
            "input": self.name,
            "scores": self.scores,
            "activities": [each.as_json(self.agents(each)) for each in sightings],
            "lost": [{"start": start, "end": end} for start, end in self.lost],
            "timeline": [
                {"start": start, "end": end, "scores": dict(zip(self.classes, row, strict=True))}
                for (start, end), row in zip(self.segments, self.timeline.tolist(), strict=True)
            ],
        }


def joined_agents(activity: str, segment_agents: Iterable[SegmentAgents]) -> list[Agent]:
    """Merge an activity's agents across segments, and return them with the most probable first.

    Tracks that share a box become one agent, which keeps their highest score. Agents with only one or two boxes are
    dropped, unless there is no longer one.
    """
    found: list[Agent] = []
    for agent in (each for by_class in segment_agents for each in by_class.get(activity, ())):
        same = [agent, *(each for each in found if not set(each.boxes).isdisjoint(agent.boxes))]
        by_time = {box.time: box for each in same for box in each.boxes}
        found = [each for each in found if each not in same]
        found.append(Agent(max(each.score for each in same), sorted(by_time.values())))
    return sorted([each for each in found if len(each.boxes) > 2] or found, reverse=True)


def clock(seconds: float) -> str:
    """Format a time as minutes and seconds with one decimal, such as `1:05.3`."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
