"""Projection of a simulated world into ground-truth 2D boxes, before any detector noise.

Axes: T frames, N objects (the agents and then the signs).
"""

from typing import NamedTuple

import numpy as np

from road_aar.simulation.streets import right_of
from road_aar.simulation.world import World
from road_aar.tracks.detections import CAR, PEDESTRIAN, SIGN, TWO_WHEELER

_KINDS = {"C": CAR, "K": TWO_WHEELER, "P": PEDESTRIAN}
# The length, width and height of each kind, in metres.
_SIZES = np.array([(4.5, 1.85, 1.55), (1.9, 0.7, 1.65), (0.6, 0.55, 1.72), (0.4, 0.4, 1.0)])
_CORNERS = np.array([(0.5, 0.5), (0.5, -0.5), (-0.5, 0.5), (-0.5, -0.5)])
_NEAR = 0.6  # the near plane's distance in metres


class TrueBoxes(NamedTuple):
    """The ground-truth 2D box of every object in every frame, with how much of it is occluded and by what."""

    kinds: np.ndarray  # (N,): CAR, TWO_WHEELER, PEDESTRIAN or SIGN
    sides: np.ndarray  # (4, T, N): left, top, right and bottom, in frame widths from the centre, y downward
    visible: np.ndarray  # (T, N): the visible share of each object, which is 0 outside the frame
    covers: np.ndarray  # (T, N, N) bool: [t, i, j] if object j is in front of i, over most of i's height


def true_boxes(world: World, half_height: float, rng: np.random.Generator) -> TrueBoxes:
    """Project the world's agents and signs into every frame, and return their 2D boxes and mutual occlusion.

    The frame's `half_height` is in frame widths. Boxes are clipped to the frame. `rng`
    perturbs the objects' sizes, the camera's pitch and the street's slope.
    """
    camera, frames = world.camera, len(world.times)
    kinds = np.array([*(_KINDS[agent.kind] for agent in world.agents), *[SIGN] * len(world.signs)], int)
    positions, headings, sizes = _positions(world), np.full((frames, len(kinds), 2), 0.7), _SIZES[kinds]
    elevations = np.zeros(len(kinds))
    for index, agent in enumerate(world.agents):
        headings[:, index] = agent.heading
        sizes[index] *= agent.scale, agent.scale**0.4, agent.scale
    sizes *= np.exp(rng.normal(0, 0.1 * world.flaws, sizes.shape))
    elevations[len(world.agents) :] = world.signs[:, 2]
    offsets = (sizes[:, None, :2] * _CORNERS)[..., None]
    corners = (
        positions[:, :, None]
        + offsets[:, :, 0] * headings[:, :, None]
        + offsets[:, :, 1] * right_of(headings)[:, :, None]
    )
    rightward, ahead = camera.right_and_ahead(corners)
    scale = camera.focal_length() / ahead.clip(_NEAR)
    across = rightward * scale
    # The vehicle pitches, and the street is not level.
    pitch = rng.normal(0, 0.001, (frames, 1)) + rng.normal(0, 0.002 * world.flaws, (frames, 1)).cumsum(0)
    tilt = rng.normal(0, 0.02 * world.flaws) * across.mean(2).clip(-0.5, 0.5)
    horizon, below = (2 * camera.horizon - 1) * half_height + pitch + tilt, (camera.height - elevations)[:, None]
    unclipped = np.stack(
        [
            across.min(2),
            horizon + ((below - sizes[:, 2:]) * scale).min(2),
            across.max(2),
            horizon + (below * scale).max(2),
        ]
    )
    edges = np.array([0.5, half_height] * 2)[:, None, None]
    left, top, right, bottom = sides = unclipped.clip(-edges, edges)
    depth = np.hypot(*(positions - camera.track[:, None]).transpose(2, 0, 1))
    overlap_width = (np.minimum(right[..., None], right[:, None]) - np.maximum(left[..., None], left[:, None])).clip(0)
    overlap_height = (np.minimum(bottom[..., None], bottom[:, None]) - np.maximum(top[..., None], top[:, None])).clip(0)
    in_frame = (
        (ahead.max(2) > 1)
        & (right - left > 0.15 * np.minimum(unclipped[2] - unclipped[0], 0.3))
        & (bottom - top > 0.002)
    )
    in_front = (depth[:, None] < depth[..., None]) & in_frame[:, None]
    area = ((right - left) * (bottom - top) + 1e-9)[..., None]
    hidden = overlap_width * overlap_height * in_front * np.where(kinds == CAR, 0.95, 0.55) / area
    visible = in_frame * (1 - hidden).prod(2)
    return TrueBoxes(
        kinds, sides, visible, in_front & (overlap_width > 0) & (overlap_height > 0.7 * (bottom - top)[..., None])
    )


def behind_buildings(world: World, rng: np.random.Generator) -> np.ndarray:
    """Return a mask, (T, N), of the objects that buildings at the junction's two near corners hide from the camera.

    The buildings are placed at random for this test alone. They hide the far parts of the side roads.
    """
    positions = _positions(world)
    streets, (x, y) = world.streets, world.camera.track.T[..., None]
    corner_x = np.where(positions[..., 0] > 0, *(streets.half_widths[0] + 3 + rng.exponential(6, 2)) * (1, -1))
    corner_y = -streets.half_widths[1] - 3
    beyond = (positions[..., 0] - x) * (corner_y - y) / np.maximum(positions[..., 1] - y, 0.1)
    return (y < corner_y) & (positions[..., 1] > corner_y) & (beyond / (corner_x - x) > 1)


def _positions(world: World) -> np.ndarray:
    """Return the ground position in metres of every agent and then every sign, in every frame: (T, N, 2)."""
    positions = np.zeros((len(world.times), len(world.agents) + len(world.signs), 2))
    for index, agent in enumerate(world.agents):
        positions[:, index] = agent.track
    positions[:, len(world.agents) :] = world.signs[:, :2]
    return positions
