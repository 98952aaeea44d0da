"""What was recognised in one piece of footage. No torch."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from road_aar.labels.names import in_words


class Sighting(NamedTuple):
    activity: str
    start: float  # seconds
    end: float
    score: float  # the highest among its segments

    @property
    def description(self) -> str:
        return in_words(self.activity)


class Box(NamedTuple):
    time: float  # seconds
    left: float  # pixels of the upright footage
    top: float
    right: float
    bottom: float


class Agent(NamedTuple):
    score: float  # the probability that this road user does the activity
    boxes: list[Box]  # in order of time


@dataclass
class Recognition:
    name: str
    classes: list[str]
    segments: list[tuple[float, float]]  # start and end, in seconds
    timeline: np.ndarray  # (segments, classes) probabilities
    thresholds: dict[str, float]
    lost: list[tuple[float, float]] = field(default_factory=list)  # damaged stretches, which no segment covers
    segment_agents: list[dict[str, list[Agent]]] = field(default_factory=list)  # by class; only from a track model

    @property
    def scores(self) -> dict[str, float]:
        """Each class's probability: the highest over the segments."""
        return dict(zip(self.classes, self.timeline.max(0).tolist(), strict=True))

    def sightings(self, among: Collection[str] | None = None, threshold: float | None = None) -> list[Sighting]:
        """In order of time: each run of segments in which a class reaches its threshold, or the one given."""
        found: list[Sighting] = []
        for name, values in zip(self.classes, self.timeline.T, strict=True):
            if among is not None and name not in among:
                continue
            previous = None
            for index in np.flatnonzero(values >= (self.thresholds[name] if threshold is None else threshold)).tolist():
                (start, end), score = self.segments[index], float(values[index])
                if previous == index - 1 and start <= found[-1].end:
                    found[-1] = found[-1]._replace(end=end, score=max(score, found[-1].score))
                else:
                    found.append(Sighting(name, start, end, score))
                previous = index
        return sorted(found, key=lambda each: (each.start, -each.score))

    def agents(self, sighting: Sighting) -> list[Agent]:
        """Who does it, the surest first. Empty without a track model.

        Tracks that share a box are one agent. A track of one or two boxes is left out, if there is a longer one.
        """
        found: list[Agent] = []
        for (start, end), by_class in zip(self.segments, self.segment_agents, strict=False):
            if sighting.start <= start and end <= sighting.end:
                for agent in by_class.get(sighting.activity, ()):
                    same = [agent, *(each for each in found if not set(each.boxes).isdisjoint(agent.boxes))]
                    by_time = {box.time: box for each in same for box in each.boxes}
                    found = [each for each in found if each not in same]
                    found.append(Agent(max(each.score for each in same), sorted(by_time.values())))
        return sorted([each for each in found if len(each.boxes) > 2] or found, reverse=True)

    def _sighting_as_json(self, sighting: Sighting) -> dict[str, Any]:
        agents = [{"score": score, "boxes": list(map(list, boxes))} for score, boxes in self.agents(sighting)]
        return sighting._asdict() | {"description": sighting.description, "agents": agents}

    def as_json(self, sightings: list[Sighting]) -> dict[str, Any]:
        return {
            "input": self.name,
            "scores": self.scores,
            "activities": [self._sighting_as_json(each) for each in sightings],
            "lost": [{"start": start, "end": end} for start, end in self.lost],
            "timeline": [
                {"start": start, "end": end, "scores": dict(zip(self.classes, row, strict=True))}
                for (start, end), row in zip(self.segments, self.timeline.tolist(), strict=True)
            ],
        }
