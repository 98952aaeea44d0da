"""What was recognised in one piece of footage. No torch."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from road_aar.data.readers.base import TIME_SLACK
from road_aar.errors import lost_stretches
from road_aar.labels.names import in_words


class Sighting(NamedTuple):
    activity: str
    start: float  # seconds
    end: float
    score: float  # the highest among its segments

    @property
    def description(self) -> str:
        return in_words(self.activity)

    def as_json(self, agents: list[Agent]) -> dict[str, Any]:
        listed = [{"score": score, "boxes": list(map(list, boxes))} for score, boxes in agents]
        return self._asdict() | {"description": self.description, "agents": listed}


class Box(NamedTuple):
    time: float  # seconds
    left: float  # pixels of the upright footage
    top: float
    right: float
    bottom: float


class Agent(NamedTuple):
    score: float  # the probability that this road user does the activity
    boxes: list[Box]  # in order of time

    def box_at(self, time: float) -> np.ndarray | None:
        """Its left, top, right and bottom, gliding from each detection to the next. None before or after its track."""
        times, *sides = np.array(self.boxes).T
        if not times[0] - TIME_SLACK <= time <= times[-1] + TIME_SLACK:
            return None
        return np.array([np.interp(time, times, side) for side in sides])


type SegmentAgents = dict[str, list[Agent]]  # by class


@dataclass
class Recognition:
    name: str
    classes: list[str]
    segments: list[tuple[float, float]]  # start and end, in seconds
    timeline: np.ndarray  # (segments, classes) probabilities
    thresholds: dict[str, float]
    lost: list[tuple[float, float]] = field(default_factory=list)  # damaged stretches, which no segment covers
    segment_agents: list[SegmentAgents] = field(default_factory=list)  # only from a track model

    @property
    def scores(self) -> dict[str, float]:
        """Each class's probability: the highest over the segments."""
        return dict(zip(self.classes, self.timeline.max(0).tolist(), strict=True))

    @property
    def damage(self) -> str:
        """A message about the `lost` stretches."""
        return f"{self.name} is cut short or damaged: {lost_stretches(self.lost)}. The rest was scored."

    def sightings(self, among: Collection[str] | None = None, threshold: float | None = None) -> list[Sighting]:
        """In order of time: each run of segments in which a class reaches its threshold, or the one given."""
        starts, ends = np.array(self.segments).T
        names = [name for name in self.classes if among is None or name in among]
        values = self.timeline.T[[self.classes.index(name) for name in names]]
        least = [self.thresholds[name] if threshold is None else threshold for name in names]
        reached = values >= np.array(least, values.dtype)[:, None]
        number, first, last, peak = runs(values, reached, following(starts, ends))
        rows = zip(number, starts[first].tolist(), ends[last].tolist(), values[number, peak].tolist(), strict=True)
        found = [Sighting(names[each], *row) for each, *row in rows]
        return sorted(found, key=lambda each: (each.start, -each.score))

    def agents(self, sighting: Sighting) -> list[Agent]:
        """Who does it, the surest first. Empty without a track model."""
        pairs = zip(self.segments, self.segment_agents, strict=False)
        within = (by_class for (start, end), by_class in pairs if sighting.start <= start and end <= sighting.end)
        return joined_agents(sighting.activity, within)

    def as_json(self, sightings: list[Sighting]) -> dict[str, Any]:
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


def following(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Which segments continue the one before them, without a gap."""
    follows = np.zeros(len(starts), bool)
    follows[1:] = starts[1:] <= ends[:-1]
    return follows


def runs(values: np.ndarray, reached: np.ndarray, follows: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each run of segments that are `reached`: its class, and its first, last and highest segment.

    `values` and `reached` are (classes, segments). `follows` says which segments continue the one before them.
    """
    chosen = np.flatnonzero(reached)
    number, segment = np.divmod(chosen, reached.shape[1])
    is_first = (np.diff(chosen, prepend=-2) > 1) | ~follows[segment]
    by_run_and_value = np.lexsort((-values[number, segment], is_first.cumsum()))
    return number[is_first], segment[is_first], segment[np.roll(is_first, -1)], segment[by_run_and_value[is_first]]


def joined_agents(activity: str, of_segments: Iterable[SegmentAgents]) -> list[Agent]:
    """An activity's agents over some segments, the surest first.

    Tracks that share a box are one agent. A track of one or two boxes is left out, if there is a longer one.
    """
    found: list[Agent] = []
    for agent in (each for by_class in of_segments for each in by_class.get(activity, ())):
        same = [agent, *(each for each in found if not set(each.boxes).isdisjoint(agent.boxes))]
        by_time = {box.time: box for each in same for box in each.boxes}
        found = [each for each in found if each not in same]
        found.append(Agent(max(each.score for each in same), sorted(by_time.values())))
    return sorted([each for each in found if len(each.boxes) > 2] or found, reverse=True)


def clock(seconds: float) -> str:
    """Such as 1:05.3."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
