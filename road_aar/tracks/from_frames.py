"""The tracks of one window of frames."""

from collections.abc import Sequence

import numpy as np
import torch

from road_aar.tracks.camera_motion import camera_motion
from road_aar.tracks.detections import SCORE
from road_aar.tracks.detector import Detector
from road_aar.tracks.track_table import Tracks, follow

_LIKELY = 0.5  # a detection with this score is no scenery


def tracks_in(
    window: np.ndarray, detector: Detector, thresholds: Sequence[float], device: torch.device
) -> list[Tracks]:
    """From (frames, height, width, 3) uint8: for each threshold, the tracks of the detections that reach it.

    The tracks have a step for each of `distinct_places`.
    """
    frames = without_padding(window, distinct_places(window))
    detections = detector.detect(frames, device)

    def reaching(threshold: float) -> list[np.ndarray]:
        return [table[table[:, SCORE] >= threshold] for table in detections]

    motion = camera_motion(frames, reaching(_LIKELY))
    return [follow(reaching(threshold), motion) for threshold in thresholds]


def distinct_places(window: np.ndarray) -> np.ndarray:
    """A window repeats the frames of footage that has too few. These are the places where a new one begins."""
    return np.array([0, *(n for n in range(1, len(window)) if not np.array_equal(window[n, ::4], window[n - 1, ::4]))])


def without_padding(window: np.ndarray, places: np.ndarray) -> list[np.ndarray]:
    """A frame that is wider than the window was padded evenly with black, which would only cost the detector time."""
    has_picture = window[places, :, ::8].any((0, 2, 3))
    padding = min(int(has_picture.argmax()), int(has_picture[::-1].argmax()))
    return [window[place, padding : window.shape[1] - padding] for place in places]
