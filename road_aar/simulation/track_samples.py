"""Simulated training data for the track model. The real tracker runs on the simulated detections."""

from typing import NamedTuple

import numpy as np

from road_aar.labels.atomic_activities import CLASSES, COLUMN
from road_aar.simulation.detector_noise import observe
from road_aar.simulation.traffic import Ranges, random_world
from road_aar.tracks.track_table import MAX_TRACKS, STEPS, as_table, build_tracks, frames_of_steps

NO_ACTIVITY, NO_DETECTION = len(CLASSES), -1


class TrackSamples(NamedTuple):
    """The track model's inputs for a set of simulated clips, with their labels per detection and per clip."""

    tables: np.ndarray  # (clips, 1 + MAX_TRACKS, STEPS, COLUMNS) float16
    detection_labels: np.ndarray  # (clips, MAX_TRACKS, STEPS): each detection's class, NO_ACTIVITY or NO_DETECTION
    of_clips: np.ndarray  # (clips, 64) bool: each clip's activities


def simulate_tracks(seeds: range, stream: int, ranges: Ranges) -> TrackSamples:
    """Simulate one clip for each seed, and return their track tables and labels.

    `stream` is a second seed: another value gives other clips for the same `seeds`.
    """
    return TrackSamples(
        *map(
            np.stack,
            zip(*(_simulate_clip(np.random.default_rng([stream, seed]), ranges) for seed in seeds), strict=True),
        )
    )


def _simulate_clip(rng: np.random.Generator, ranges: Ranges) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Simulate and track one random clip, and return its track table, per-detection labels and clip labels.

    The arrays are those of `TrackSamples`, without the clip axis.
    """
    frames = int(rng.choice([12, 16, 24, 32], p=[0.06, 0.7, 0.08, 0.16]))
    observation = observe(random_world(rng, frames, ranges), rng)
    tracks = build_tracks(observation.detections, observation.motion)
    classes = np.array([*(COLUMN[name] if name else NO_ACTIVITY for name in observation.activities), NO_ACTIVITY])
    starts = np.cumsum([0, *map(len, observation.agents)])[:-1]
    row_classes = np.append(classes[np.concatenate(observation.agents)], NO_DETECTION)
    by_frame = row_classes[np.where(tracks.rows >= 0, tracks.rows + starts, -1)]
    detection_labels = np.full((MAX_TRACKS, STEPS), NO_DETECTION, np.int8)
    detection_labels[: len(by_frame)] = np.take_along_axis(by_frame, frames_of_steps(tracks), 1)
    return as_table(tracks).astype(np.float16), detection_labels, np.isin(np.arange(len(CLASSES)), classes)
