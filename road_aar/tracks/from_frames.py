"""Detection and tracking on one window of frames."""

from collections.abc import Sequence

import numpy as np
import torch

from road_aar.tracks.camera_motion import camera_motion
from road_aar.tracks.detections import SCORE
from road_aar.tracks.detector import Detector
from road_aar.tracks.track_table import Tracks, build_tracks

_MASK_SCORE = 0.5  # Detections that score at least this are masked out when the camera's motion is measured.


def tracks_in(
    window: np.ndarray, detector: Detector, thresholds: Sequence[float], device: torch.device
) -> list[Tracks]:
    """Detect and track the road users in a window, (frames, height, width, 3) uint8, once for each score threshold.

    Each result uses only the detections that reach its threshold. Repeated frames are skipped, so the tracks have
    one entry for each index that `distinct_frame_indices` returns.
    """
    frames = without_padding(window, distinct_frame_indices(window))
    detections = detector.detect(frames, device)

    def scoring_at_least(threshold: float) -> list[np.ndarray]:
        """Return each frame's detection table with only the rows whose score reaches `threshold`."""
        return [table[table[:, SCORE] >= threshold] for table in detections]

    motion = camera_motion(frames, scoring_at_least(_MASK_SCORE))
    return [build_tracks(scoring_at_least(threshold), motion) for threshold in thresholds]


def distinct_frame_indices(window: np.ndarray) -> np.ndarray:
    """Return the indices of the window's frames that differ from the frame before, starting with 0.

    A window repeats frames when the footage has too few. Only every fourth row of pixels is compared.
    """
    return np.array([0, *(n for n in range(1, len(window)) if not np.array_equal(window[n, ::4], window[n - 1, ::4]))])


def without_padding(window: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Return the window's frames at `indices`, with the black bars at their top and bottom cropped off.

    Footage that is wider than the window was padded evenly with black, which would only cost the detector time.
    """
    has_picture = window[indices, :, ::8].any((0, 2, 3))
    padding = min(int(has_picture.argmax()), int(has_picture[::-1].argmax()))
    return [window[index, padding : window.shape[1] - padding] for index in indices]
