"""What was recognised in one piece of footage. No torch."""

from collections.abc import Collection
from dataclasses import dataclass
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

    @property
    def scores(self) -> dict[str, float]:
        """Each class's probability: the highest over the segments."""
        return dict(zip(self.classes, self.timeline.max(0).tolist(), strict=True))

    def sightings(self, among: Collection[str] | None = None, threshold: float | None = None) -> list[Sighting]:
        """In order of time: each run of segments in which a class reaches its threshold, or the one given."""
        found = []
        for name, values in zip(self.classes, self.timeline.T, strict=True):
            if among is None or name in among:
                above = values >= (self.thresholds[name] if threshold is None else threshold)
                for first, after in np.flatnonzero(np.diff(above, prepend=False, append=False)).reshape(-1, 2):
                    span = self.segments[first][0], self.segments[after - 1][1]
                    found.append(Sighting(name, *span, float(values[first:after].max())))
        return sorted(found, key=lambda each: (each.start, -each.score))

    def as_json(self, sightings: list[Sighting]) -> dict[str, Any]:
        return {
            "input": self.name,
            "scores": self.scores,
            "activities": [each._asdict() | {"description": each.description} for each in sightings],
            "timeline": [
                {"start": start, "end": end, "scores": dict(zip(self.classes, row, strict=True))}
                for (start, end), row in zip(self.segments, self.timeline.tolist(), strict=True)
            ],
        }
