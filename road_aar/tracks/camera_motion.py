"""Estimation of the image motion that the camera's own movement causes, from sparse optical flow."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from road_aar.tracks.detections import BOTTOM, HEIGHT, KIND, SIGN, WIDTH, X, is_brighter_on_the_right, mirrored_table

_WIDTH = 384  # Frames are scaled to this many pixels across before the flow is measured.
_MIN_POINTS = 8


def camera_motion(frames: Sequence[np.ndarray], detections: Sequence[np.ndarray]) -> np.ndarray:
    """Return the scenery's sideways shift and log zoom since the previous frame, for each frame: (frames, 2).

    The shift is in frame widths, positive to the right. A turn shifts the scenery, and driving forward zooms it.
    Both are 0 for the first frame, and wherever too few points can be tracked. `frames` are (height, width, 3) uint8
    RGB. `detections` has a table for each frame, and is used to mask out road users.
    """
    if is_brighter_on_the_right(frames[0]):
        motion = camera_motion([cv2.flip(each, 1) for each in frames], list(map(mirrored_table, detections)))
        return motion * np.array([-1, 1], np.float32)
    height = max(1, round(_WIDTH * frames[0].shape[0] / frames[0].shape[1]))
    greys = [
        cv2.resize(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY), (_WIDTH, height), interpolation=cv2.INTER_AREA)
        for each in frames
    ]
    steps = [
        _motion_between(*pair, _scenery_mask(table, height))
        for pair, table in zip(pairwise(greys), detections, strict=False)
    ]
    return np.array([(0.0, 0.0), *steps], np.float32)


def _scenery_mask(table: np.ndarray, height: int) -> np.ndarray:
    """Return a mask, (height, _WIDTH) uint8, that is 255 where the flow should be measured and 0 elsewhere.

    It excludes the road users in the detection `table`, and the lower 45% of the frame: that is the road, whose flow
    does not fit a zoom.
    """
    mask = np.zeros((height, _WIDTH), np.uint8)
    mask[: round(0.55 * height)] = 255
    for x, bottom, box_width, box_height in (
        table[table[:, KIND] != SIGN][:, [X, BOTTOM, WIDTH, HEIGHT]] * _WIDTH
    ).tolist():
        rows = slice(max(0, int(height / 2 + bottom - box_height) - 2), max(0, int(height / 2 + bottom) + 3))
        mask[rows, max(0, int((_WIDTH - box_width) / 2 + x) - 2) : max(0, int((_WIDTH + box_width) / 2 + x) + 3)] = 0
    return mask


def _motion_between(before: np.ndarray, after: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """Estimate the sideways shift, in frame widths, and the log zoom between two greyscale frames.

    It tracks corners within `mask` and fits a similarity transform with RANSAC. Return (0, 0) if there is no
    plausible fit.
    """
    points = cv2.goodFeaturesToTrack(before, 120, 0.01, 6, mask=mask)
    if points is None or len(points) < _MIN_POINTS:
        return 0.0, 0.0
    # In a turn at one frame a second, the scenery moves further than the flow can follow from a guess of zero.
    # Phase correlation supplies a second initial guess.
    top = len(before) // 2 + 1
    (jump, _), _ = cv2.phaseCorrelate(*(np.float32(each[:top]) for each in (before, after)))
    best, most_inliers = (0.0, 0.0), _MIN_POINTS - 1
    guesses = [0.0]
    if abs(jump) > 12:
        guesses.append(jump)
    for guess in guesses:
        start = points + np.array([guess, 0], np.float32)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            before, after, points, start, winSize=(15, 15), maxLevel=3, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        centre, tracked = np.array(before.shape[::-1], np.float32) / 2, found.ravel() > 0
        if tracked.sum() > most_inliers:
            fit, inliers = cv2.estimateAffinePartial2D(
                points[tracked] - centre, moved[tracked] - centre, ransacReprojThreshold=2.5
            )
            if fit is not None and inliers.sum() > most_inliers and 0.7 < fit[0, 0] < 1.6:
                best, most_inliers = (float(fit[0, 2]) / _WIDTH, float(np.log(fit[0, 0]))), int(inliers.sum())
    return best
