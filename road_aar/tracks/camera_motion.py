"""How the picture moves between frames because the camera does, from sparse optical flow."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from road_aar.tracks.detections import BOTTOM, HEIGHT, KIND, SIGN, WIDTH, X, is_brighter_on_the_right, mirrored_table

_WIDTH = 384  # pixels, at which the flow is measured
_FEWEST_POINTS = 8


def camera_motion(frames: Sequence[np.ndarray], detections: Sequence[np.ndarray]) -> np.ndarray:
    """For each frame, the sideways shift of the scenery since the one before, in widths, and the log of its zoom.

    Gives (frames, 2). A turn shifts the scenery, and driving forward zooms it. With nothing to follow, both are 0.
    """
    if is_brighter_on_the_right(frames[0]):
        motion = camera_motion([cv2.flip(each, 1) for each in frames], list(map(mirrored_table, detections)))
        return motion * np.array([-1, 1], np.float32)
    height = max(1, round(_WIDTH * frames[0].shape[0] / frames[0].shape[1]))
    greys = [
        cv2.resize(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY), (_WIDTH, height), interpolation=cv2.INTER_AREA)
        for each in frames
    ]
    steps = [_step(*pair, _scenery(table, height)) for pair, table in zip(pairwise(greys), detections, strict=False)]
    return np.array([(0.0, 0.0), *steps], np.float32)


def _scenery(table: np.ndarray, height: int) -> np.ndarray:
    """A mask without the road, whose flow is not that of a zoom, and without the road users."""
    mask = np.zeros((height, _WIDTH), np.uint8)
    mask[: round(0.55 * height)] = 255
    for x, bottom, wide, high in (table[table[:, KIND] != SIGN][:, [X, BOTTOM, WIDTH, HEIGHT]] * _WIDTH).tolist():
        rows = slice(max(0, int(height / 2 + bottom - high) - 2), max(0, int(height / 2 + bottom) + 3))
        mask[rows, max(0, int((_WIDTH - wide) / 2 + x) - 2) : max(0, int((_WIDTH + wide) / 2 + x) + 3)] = 0
    return mask


def _step(before: np.ndarray, after: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    points = cv2.goodFeaturesToTrack(before, 120, 0.01, 6, mask=mask)
    if points is None or len(points) < _FEWEST_POINTS:
        return 0.0, 0.0
    # In a turn at one frame a second, the scenery moves further than the flow can follow from a standing start.
    top = len(before) // 2 + 1
    (jump, _), _ = cv2.phaseCorrelate(*(np.float32(each[:top]) for each in (before, after)))
    best, most = (0.0, 0.0), _FEWEST_POINTS - 1
    for guess in (0.0, jump) if abs(jump) > 12 else (0.0,):
        start = points + np.array([guess, 0], np.float32)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            before, after, points, start, winSize=(15, 15), maxLevel=3, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        centre, followed = np.array(before.shape[::-1], np.float32) / 2, found.ravel() > 0
        if followed.sum() > most:
            fit, agree = cv2.estimateAffinePartial2D(
                points[followed] - centre, moved[followed] - centre, ransacReprojThreshold=2.5
            )
            if fit is not None and agree.sum() > most and 0.7 < fit[0, 0] < 1.6:
                best, most = (float(fit[0, 2]) / _WIDTH, float(np.log(fit[0, 0]))), int(agree.sum())
    return best
