"""Simulated clips as the track model reads them. The real tracker runs on the simulated detections."""

from typing import NamedTuple

import numpy as np

from road_aar.labels.atomic_activities import CLASSES, COLUMN
from road_aar.simulation.detecting import observe
from road_aar.simulation.traffic import Ranges, random_world
from road_aar.tracks.track_table import MAX_TRACKS, as_table, follow

NO_ACTIVITY, NO_TRACK = len(CLASSES), -1


class TrackSamples(NamedTuple):
    tables: np.ndarray  # (clips, 1 + MAX_TRACKS, STEPS, CHANNELS) float16
    of_tracks: np.ndarray  # (clips, MAX_TRACKS): each track's class, NO_ACTIVITY or NO_TRACK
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
    of_detections = classes[np.concatenate(seen.agents)]
    of_tracks = np.full(MAX_TRACKS, NO_TRACK, np.int8)
    for index, rows in enumerate(tracks.rows):  # a track that jumps between agents takes its commonest class
        of_tracks[index] = np.bincount(of_detections[(rows + starts)[rows >= 0]]).argmax()
    return as_table(tracks).astype(np.float16), of_tracks, np.isin(np.arange(len(CLASSES)), classes)
