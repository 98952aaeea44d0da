"""Simulated clips as the track model reads them. The real tracker runs on the simulated detections."""

from typing import NamedTuple

import numpy as np

from road_aar.labels.atomic_activities import CLASSES, COLUMN
from road_aar.simulation.detecting import observe
from road_aar.simulation.traffic import Ranges, random_world
from road_aar.tracks.track_table import MAX_TRACKS, STEPS, as_table, follow, frames_of_steps

NO_ACTIVITY, NO_DETECTION = len(CLASSES), -1


class TrackSamples(NamedTuple):
    tables: np.ndarray  # (clips, 1 + MAX_TRACKS, STEPS, COLUMNS) float16
    of_detections: np.ndarray  # (clips, MAX_TRACKS, STEPS): each detection's class, NO_ACTIVITY or NO_DETECTION
    of_clips: np.ndarray  # (clips, 64) bool


def simulate_tracks(seeds: range, stream: int, ranges: Ranges) -> TrackSamples:
    """One clip for each seed. Another `stream` gives other clips for the same seeds."""
    return TrackSamples(
        *map(np.stack, zip(*(_clip(np.random.default_rng([stream, seed]), ranges) for seed in seeds), strict=True))
    )


def _clip(rng: np.random.Generator, ranges: Ranges) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    frames = int(rng.choice([12, 16, 24, 32], p=[0.06, 0.7, 0.08, 0.16]))
    seen = observe(random_world(rng, frames, ranges), rng)
    tracks = follow(seen.detections, seen.motion)
    classes = np.array([*(COLUMN[name] if name else NO_ACTIVITY for name in seen.activities), NO_ACTIVITY])
    starts = np.cumsum([0, *map(len, seen.agents)])[:-1]
    of_rows = np.append(classes[np.concatenate(seen.agents)], NO_DETECTION)
    by_frame = of_rows[np.where(tracks.rows >= 0, tracks.rows + starts, -1)]
    of_detections = np.full((MAX_TRACKS, STEPS), NO_DETECTION, np.int8)
    of_detections[: len(by_frame)] = np.take_along_axis(by_frame, frames_of_steps(tracks), 1)
    return as_table(tracks).astype(np.float16), of_detections, np.isin(np.arange(len(CLASSES)), classes)
