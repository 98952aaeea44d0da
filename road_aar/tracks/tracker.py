"""A tracker that links detections at frame rates so low that one agent's boxes need not overlap.

Each frame's detections are assigned to the open tracks by the Hungarian method. The cost of a pair is a negative log
likelihood of position, size, colour and kind. Distances are measured in box heights, since a box is about 1.6 m tall
at any depth.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from road_aar.tracks.detections import BOTTOM, COLOUR, COLUMNS, HEIGHT, KIND, SCORE, WIDTH, X

_MAX_MISSED = 3  # A track ends once it has missed more consecutive frames than this.
_NEW_TRACK_COST = 7.0  # A detection starts a new track unless it is matched at a lower cost.
# By kind: how far an agent of unknown speed may move sideways between two frames, in its own heights.
_REACH = np.array([1.8, 1.5, 0.6, 0.8])
# Rows are the track's kind, and columns the detection's. Distant riders are often taken for pedestrians.
_KIND_COSTS = np.array([[0, 4, 7, 99], [4, 0, 1.2, 99], [7, 1.2, 0, 99], [99, 99, 99, 0]])


def link(detections: Sequence[np.ndarray], motion: np.ndarray) -> np.ndarray:
    """Link each frame's detections into tracks, and return the tracks as row indices, (tracks, frames).

    An entry is the row of the track's detection in that frame's table, or -1 if it has none. Every detection is in
    exactly one track. `motion`, (frames, 2), is the result of `camera_motion`.
    """
    capacity = sum(map(len, detections))
    rows = np.full((capacity, len(detections)), -1)
    state = np.zeros((capacity, COLUMNS))  # each track's last detection, extrapolated to the current frame
    velocity, hits, missed = np.zeros((capacity, 3)), np.zeros(capacity, int), np.zeros(capacity, int)
    count = 0
    for frame, (table, (shift, log_zoom)) in enumerate(zip(detections, motion.tolist(), strict=True)):
        active = np.flatnonzero(missed[:count] <= _MAX_MISSED)
        state[active] = _predict_next(state[active], velocity[active], shift, np.where(hits[active] > 1, 0, log_zoom))
        missed[active] += 1
        costs = _assignment_costs(
            state[active], velocity[active], hits[active], missed[active], table, abs(shift) + abs(log_zoom)
        )
        chosen, found = linear_sum_assignment(np.minimum(costs, _NEW_TRACK_COST))
        close = costs[chosen, found] < _NEW_TRACK_COST
        matched, found = active[chosen[close]], found[close]
        predicted, observed = state[matched], table[found]
        residual = np.stack(
            [
                observed[:, X] - predicted[:, X],
                observed[:, BOTTOM] - predicted[:, BOTTOM],
                np.log(observed[:, HEIGHT] / predicted[:, HEIGHT]),
            ],
            1,
        )
        residual[hits[matched] == 1] += (
            log_zoom * np.column_stack([predicted[:, :2], np.ones(len(matched))])[hits[matched] == 1]
        )
        velocity[matched] += (np.where(hits[matched] > 1, 0.7, 1) / missed[matched])[:, None] * residual
        unmatched = np.delete(np.arange(len(table)), found)
        tracks, found = np.append(matched, count + np.arange(len(unmatched))), np.append(found, unmatched)
        count += len(unmatched)
        state[tracks], rows[tracks, frame], missed[tracks] = table[found], found, 0
        hits[tracks] += 1
    return rows[:count]


def _predict_next(boxes: np.ndarray, velocity: np.ndarray, shift: float, log_zoom: np.ndarray) -> np.ndarray:
    """Extrapolate the tracks' boxes, (tracks, COLUMNS), by one frame in place, and return them.

    `velocity`, (tracks, 3), is the change per frame of X, BOTTOM and the log height. `shift` is the scenery's
    sideways shift. A velocity already includes the camera's zoom, so `log_zoom`, (tracks,), must be 0 for a track
    that has one.
    """
    boxes[:, :2] = boxes[:, :2] * np.exp(log_zoom)[:, None] + velocity[:, :2] + (shift, 0)
    boxes[:, WIDTH : HEIGHT + 1] *= np.exp(log_zoom + velocity[:, 2].clip(-0.4, 0.4))[:, None]
    return boxes


def _assignment_costs(
    boxes: np.ndarray,
    velocity: np.ndarray,
    hits: np.ndarray,
    missed: np.ndarray,
    table: np.ndarray,
    camera_movement: float,
) -> np.ndarray:
    """Return the cost of assigning each detection in `table` to each track: (tracks, detections).

    `boxes` are the tracks' predicted boxes. `hits` counts each track's detections, and `missed` the frames since its
    last one. `camera_movement` says how much the whole image moved, which makes every prediction less certain.
    """
    kinds, height = boxes[:, KIND].astype(int), boxes[:, HEIGHT]
    speed, slack = np.abs(velocity[:, 0]) / height, np.sqrt(missed)
    sideways = (
        np.where(hits > 1, 0.15 * _REACH[kinds] + 0.45 * speed, _REACH[kinds]) * slack
        + (0.15 * camera_movement + 0.002) / height
    )
    growth = (np.where(hits > 1, 0.12 + 0.5 * np.abs(velocity[:, 2]), 0.18) + camera_movement) * slack
    size = np.sqrt(height[:, None] * table[:, HEIGHT])
    squares = (
        ((table[:, X] - boxes[:, X, None]) / (size * sideways[:, None])) ** 2
        + ((table[:, BOTTOM] - boxes[:, BOTTOM, None]) / (size * growth[:, None] + 0.003)) ** 2
        + (np.log(table[:, HEIGHT] / height[:, None]) / growth[:, None]) ** 2
    )
    colours = ((table[:, COLOUR] - boxes[:, None, COLOUR]) ** 2).mean(2) / 0.07**2
    # The costs are heavy-tailed, because boxes jump when an agent is half hidden or leaves the frame.
    costs = 3 * np.log1p(squares / 4) + 1.5 * np.log1p(colours / 2) + _KIND_COSTS[kinds][:, table[:, KIND].astype(int)]
    return costs + (np.log1p(2 * sideways) + 0.4 * (missed - 1) + 1 - boxes[:, SCORE])[:, None]
