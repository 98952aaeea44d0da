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


@dataclass
class Recognition:
    name: str
    classes: list[str]
    segments: list[tuple[float, float]]  # start and end, in seconds
    timeline: np.ndarray  # (segments, classes) probabilities
    thresholds: dict[str, float]
    lost: list[tuple[float, float]] = field(default_factory=list)  # damaged stretches, which no segment covers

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

    def as_json(self, sightings: list[Sighting]) -> dict[str, Any]:
        return {
            "input": self.name,
            "scores": self.scores,
            "activities": [each._asdict() | {"description": each.description} for each in sightings],
            "lost": [{"start": start, "end": end} for start, end in self.lost],
            "timeline": [
                {"start": start, "end": end, "scores": dict(zip(self.classes, row, strict=True))}
                for (start, end), row in zip(self.segments, self.timeline.tolist(), strict=True)
            ],
        }
