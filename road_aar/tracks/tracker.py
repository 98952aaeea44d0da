"""Linking detections into tracks, at frame rates so low that one agent's boxes need not overlap.

Each frame's detections are assigned to the open tracks by the Hungarian method. The cost of a pair is a negative log
likelihood of position, size, colour and kind. Distances are in heights of the box, which is about 1.6 m at any depth.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from road_aar.tracks.detections import BOTTOM, COLOUR, COLUMNS, HEIGHT, KIND, SCORE, WIDTH, X

_MOST_MISSED = 3  # frames in a row
_NEW_TRACK_COST = 7.0
# By kind: how far an agent of unknown speed may move sideways between two frames, in its own heights.
_REACH = np.array([1.8, 1.5, 0.6, 0.8])
# From a track's kind to a detection's. Distant riders are often taken for pedestrians.
_KIND_COSTS = np.array([[0, 4, 7, 99], [4, 0, 1.2, 99], [7, 1.2, 0, 99], [99, 99, 99, 0]])


def link(detections: Sequence[np.ndarray], motion: np.ndarray) -> np.ndarray:
    """For each track and frame, the row of its detection in that frame's table, or -1: (tracks, frames)."""
    capacity = sum(map(len, detections))
    rows = np.full((capacity, len(detections)), -1)
    state = np.zeros((capacity, COLUMNS))  # each track's last detection, moved on to the present frame
    velocity, seen, missed = np.zeros((capacity, 3)), np.zeros(capacity, int), np.zeros(capacity, int)
    count = 0
    for frame, (table, (shift, log_zoom)) in enumerate(zip(detections, motion.tolist(), strict=True)):
        active = np.flatnonzero(missed[:count] <= _MOST_MISSED)
        state[active] = _moved_on(state[active], velocity[active], shift, np.where(seen[active] > 1, 0, log_zoom))
        missed[active] += 1
        costs = _costs(state[active], velocity[active], seen[active], missed[active], table, abs(shift) + abs(log_zoom))
        chosen, found = linear_sum_assignment(np.minimum(costs, _NEW_TRACK_COST))
        close = costs[chosen, found] < _NEW_TRACK_COST
        old, found = active[chosen[close]], found[close]
        was, now = state[old], table[found]
        surprise = np.stack(
            [now[:, X] - was[:, X], now[:, BOTTOM] - was[:, BOTTOM], np.log(now[:, HEIGHT] / was[:, HEIGHT])], 1
        )
        surprise[seen[old] == 1] += log_zoom * np.column_stack([was[:, :2], np.ones(len(old))])[seen[old] == 1]
        velocity[old] += (np.where(seen[old] > 1, 0.7, 1) / missed[old])[:, None] * surprise
        unmatched = np.delete(np.arange(len(table)), found)
        tracks, found = np.append(old, count + np.arange(len(unmatched))), np.append(found, unmatched)
        count += len(unmatched)
        state[tracks], rows[tracks, frame], missed[tracks] = table[found], found, 0
        seen[tracks] += 1
    return rows[:count]


def _moved_on(boxes: np.ndarray, velocity: np.ndarray, shift: float, log_zoom: np.ndarray) -> np.ndarray:
    """By one frame. A track's velocity includes the zoom, so only one without a velocity gets the camera's."""
    boxes[:, :2] = boxes[:, :2] * np.exp(log_zoom)[:, None] + velocity[:, :2] + (shift, 0)
    boxes[:, WIDTH : HEIGHT + 1] *= np.exp(log_zoom + velocity[:, 2].clip(-0.4, 0.4))[:, None]
    return boxes


def _costs(
    boxes: np.ndarray, velocity: np.ndarray, seen: np.ndarray, missed: np.ndarray, table: np.ndarray, camera: float
) -> np.ndarray:
    """(tracks, detections). `camera` says how much the picture moved, which makes every guess less sure."""
    kinds, height = boxes[:, KIND].astype(int), boxes[:, HEIGHT]
    speed, slack = np.abs(velocity[:, 0]) / height, np.sqrt(missed)
    sideways = (
        np.where(seen > 1, 0.15 * _REACH[kinds] + 0.45 * speed, _REACH[kinds]) * slack
        + (0.15 * camera + 0.002) / height
    )
    growth = (np.where(seen > 1, 0.12 + 0.5 * np.abs(velocity[:, 2]), 0.18) + camera) * slack
    size = np.sqrt(height[:, None] * table[:, HEIGHT])
    squares = (
        ((table[:, X] - boxes[:, X, None]) / (size * sideways[:, None])) ** 2
        + ((table[:, BOTTOM] - boxes[:, BOTTOM, None]) / (size * growth[:, None] + 0.003)) ** 2
        + (np.log(table[:, HEIGHT] / height[:, None]) / growth[:, None]) ** 2
    )
    colours = ((table[:, COLOUR] - boxes[:, None, COLOUR]) ** 2).mean(2) / 0.07**2
    # Heavy tails, since boxes jump where an agent is half hidden or leaves the frame.
    costs = 3 * np.log1p(squares / 4) + 1.5 * np.log1p(colours / 2) + _KIND_COSTS[kinds][:, table[:, KIND].astype(int)]
    return costs + (np.log1p(2 * sideways) + 0.4 * (missed - 1) + 1 - boxes[:, SCORE])[:, None]
