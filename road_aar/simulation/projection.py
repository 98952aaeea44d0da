"""The boxes that a simulated camera sees, before a detector's noise.

Axes: T frames, N things (agents and then signs).
"""

from typing import NamedTuple

import numpy as np

from road_aar.simulation.streets import right_of
from road_aar.simulation.world import World
from road_aar.tracks.detections import CAR, PEDESTRIAN, SIGN, TWO_WHEELER

_KINDS = {"C": CAR, "K": TWO_WHEELER, "P": PEDESTRIAN}
_SIZES = np.array([(4.5, 1.85, 1.55), (1.9, 0.7, 1.65), (0.6, 0.55, 1.72), (0.4, 0.4, 1.0)])  # length, width, height
_CORNERS = np.array([(0.5, 0.5), (0.5, -0.5), (-0.5, 0.5), (-0.5, -0.5)])
_NEAR = 0.6  # metres


class TrueBoxes(NamedTuple):
    kinds: np.ndarray  # (N,)
    sides: np.ndarray  # (4, T, N): left, top, right and bottom, in widths of the frame from its centre
    visible: np.ndarray  # (T, N): the share of each thing that shows
    covers: np.ndarray  # (T, N, N) bool: the second thing is in front of the first, over most of its height


def true_boxes(world: World, focal: float, half_height: float, rng: np.random.Generator) -> TrueBoxes:
    """`focal` and `half_height` are in widths of the frame."""
    camera, frames = world.camera, len(world.times)
    kinds = np.array([*(_KINDS[agent.kind] for agent in world.agents), *[SIGN] * len(world.signs)], int)
    places, headings, sizes = _places(world), np.full((frames, len(kinds), 2), 0.7), _SIZES[kinds]
    lifts = np.zeros(len(kinds))
    for index, agent in enumerate(world.agents):
        headings[:, index] = agent.heading
        sizes[index] *= agent.scale, agent.scale**0.4, agent.scale
    sizes *= np.exp(rng.normal(0, 0.1 * world.flaws, sizes.shape))
    lifts[len(world.agents) :] = world.signs[:, 2]
    offsets = (sizes[:, None, :2] * _CORNERS)[..., None]
    corners = (
        (places - camera.track[:, None])[:, :, None]
        + offsets[:, :, 0] * headings[:, :, None]
        + offsets[:, :, 1] * right_of(headings)[:, :, None]
    )
    sin, cos = np.sin(camera.yaw)[:, None, None], np.cos(camera.yaw)[:, None, None]
    ahead = corners[..., 0] * sin + corners[..., 1] * cos
    scale = focal / ahead.clip(_NEAR)
    across = (corners[..., 0] * cos - corners[..., 1] * sin) * scale
    # The vehicle pitches, and the street is not level.
    pitch = rng.normal(0, 0.001, (frames, 1)) + rng.normal(0, 0.002 * world.flaws, (frames, 1)).cumsum(0)
    tilt = rng.normal(0, 0.02 * world.flaws) * across.mean(2).clip(-0.5, 0.5)
    horizon, below = (2 * camera.horizon - 1) * half_height + pitch + tilt, (camera.height - lifts)[:, None]
    whole = np.stack(
        [
            across.min(2),
            horizon + ((below - sizes[:, 2:]) * scale).min(2),
            across.max(2),
            horizon + (below * scale).max(2),
        ]
    )
    edges = np.array([0.5, half_height] * 2)[:, None, None]
    left, top, right, bottom = sides = whole.clip(-edges, edges)
    depth = np.hypot(*(places - camera.track[:, None]).transpose(2, 0, 1))
    wide = (np.minimum(right[..., None], right[:, None]) - np.maximum(left[..., None], left[:, None])).clip(0)
    high = (np.minimum(bottom[..., None], bottom[:, None]) - np.maximum(top[..., None], top[:, None])).clip(0)
    in_frame = (
        (ahead.max(2) > 1) & (right - left > 0.15 * np.minimum(whole[2] - whole[0], 0.3)) & (bottom - top > 0.002)
    )
    in_front = (depth[:, None] < depth[..., None]) & in_frame[:, None]
    area = ((right - left) * (bottom - top) + 1e-9)[..., None]
    hidden = wide * high * in_front * np.where(kinds == CAR, 0.95, 0.55) / area
    visible = in_frame * (1 - hidden).prod(2)
    return TrueBoxes(kinds, sides, visible, in_front & (wide > 0) & (high > 0.7 * (bottom - top)[..., None]))


def behind_buildings(world: World, rng: np.random.Generator) -> np.ndarray:
    """(T, N): blocks at the two near corners hide the far parts of the side roads."""
    places = _places(world)
    streets, (x, y) = world.streets, world.camera.track.T[..., None]
    corner_x = np.where(places[..., 0] > 0, *(streets.half_widths[0] + 3 + rng.exponential(6, 2)) * (1, -1))
    corner_y = -streets.half_widths[1] - 3
    beyond = (places[..., 0] - x) * (corner_y - y) / np.maximum(places[..., 1] - y, 0.1)
    return (y < corner_y) & (places[..., 1] > corner_y) & (beyond / (corner_x - x) > 1)


def _places(world: World) -> np.ndarray:
    places = np.zeros((len(world.times), len(world.agents) + len(world.signs), 2))
    for index, agent in enumerate(world.agents):
        places[:, index] = agent.track
    places[:, len(world.agents) :] = world.signs[:, :2]
    return places
