"""What a detector and the optical flow would make of a simulated world, with their misses, jitter and confusions.

Axes: T frames, N things (agents and then signs).
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from road_aar.simulation.streets import right_of
from road_aar.simulation.traffic import World
from road_aar.tracks.detections import (
    BOTTOM,
    CAR,
    COLOUR,
    COLUMNS,
    HEIGHT,
    KIND,
    PEDESTRIAN,
    SCORE,
    SIGN,
    TWO_WHEELER,
    WIDTH,
    X,
)

_KINDS = {"C": CAR, "K": TWO_WHEELER, "P": PEDESTRIAN}
_SIZES = np.array([(4.5, 1.85, 1.55), (1.9, 0.7, 1.65), (0.6, 0.55, 1.72), (0.4, 0.4, 1.0)])  # length, width, height
_CORNERS = np.array([(0.5, 0.5), (0.5, -0.5), (-0.5, 0.5), (-0.5, -0.5)])
_HARD_TO_FIND = np.array([0.8, 1.25, 1.1, 1.1])  # by kind: a factor on the height that a detector needs
_NEAR = 0.6  # metres
_FEWEST_VISIBLE = 2  # frames of 16, for an agent to count


class Observation(NamedTuple):
    detections: list[np.ndarray]  # a table for each frame
    motion: np.ndarray  # (T, 2)
    agents: list[np.ndarray]  # for each row of each table, the agent that it shows, or -1
    activities: list[str | None]  # of each agent


def observe(world: World, rng: np.random.Generator) -> Observation:
    focal = 0.5 / np.tan(world.camera.field_of_view / 2)
    half_height = rng.choice([1 / 6, 0.25]) if focal < 0.6 else rng.choice([1 / 6, 0.25], p=[0.15, 0.85])
    kinds = np.array([*(_KINDS[agent.kind] for agent in world.agents), *[SIGN] * len(world.signs)], int)
    boxes, visible = _true_boxes(world, kinds, focal, half_height, rng)
    # The height at which half of the agents are found: small for sharp footage, and larger for small or dark frames.
    limit = np.exp(rng.uniform(np.log(0.007), np.log(0.024))) * np.exp(rng.normal(0, 0.25, len(kinds)))
    clarity = np.log(boxes[..., HEIGHT].clip(1e-4) / (limit * _HARD_TO_FIND[kinds]))
    chance = visible.clip(0, 0.6) / 0.6 * rng.uniform(0.88, 1) / (1 + np.exp(-4 * clarity))
    tables, shown = _noisy(boxes, kinds, clarity, chance, world, rng)
    is_seen = ((visible > 0.3) & (clarity > -0.4)).mean(0) * 16 >= _FEWEST_VISIBLE
    counted = [
        f"{route}:{agent.kind}" if route and seen else None
        for agent, route, seen in zip(world.agents, world.routes, is_seen, strict=False)
    ]
    counts = Counter(counted)
    activities = [name and name + "+" * (counts[name] > 1) for name in counted]
    return Observation(tables, _flow(world, focal, rng), shown, activities)


def _true_boxes(
    world: World, kinds: np.ndarray, focal: float, half_height: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each thing's row without noise, (T, N, COLUMNS), and the share of it that shows, (T, N)."""
    camera, frames = world.camera, len(world.times)
    places, headings, sizes = np.zeros((frames, len(kinds), 2)), np.full((frames, len(kinds), 2), 0.7), _SIZES[kinds]
    rows, lifts = np.zeros((frames, len(kinds), COLUMNS)), np.zeros(len(kinds))
    rows[..., COLOUR] = 0.2
    for index, agent in enumerate(world.agents):
        places[:, index], headings[:, index], rows[:, index, COLOUR] = agent.track, agent.heading, agent.colour / 255
        sizes[index] *= agent.scale, agent.scale**0.4, agent.scale
    places[:, len(world.agents) :], lifts[len(world.agents) :] = world.signs[:, :2], world.signs[:, 2]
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
    horizon = (2 * camera.horizon - 1) * half_height + rng.normal(0, 0.001, (frames, 1))
    below = (camera.height - lifts)[:, None]
    whole = np.stack(
        [
            across.min(2),
            horizon + ((below - sizes[:, 2:]) * scale).min(2),
            across.max(2),
            horizon + (below * scale).max(2),
        ]
    )
    edges = np.array([0.5, half_height] * 2)[:, None, None]
    left, top, right, bottom = whole.clip(-edges, edges)
    rows[..., :4] = np.stack([(left + right) / 2, bottom, right - left, bottom - top], -1)
    depth = np.hypot(*(places - camera.track[:, None]).transpose(2, 0, 1))
    wide = (np.minimum(right[..., None], right[:, None]) - np.maximum(left[..., None], left[:, None])).clip(0)
    high = (np.minimum(bottom[..., None], bottom[:, None]) - np.maximum(top[..., None], top[:, None])).clip(0)
    in_frame = (
        (ahead.max(2) > 1) & (right - left > 0.15 * np.minimum(whole[2] - whole[0], 0.3)) & (bottom - top > 0.002)
    )
    solid = in_frame * np.where(kinds == CAR, 0.95, 0.55)
    cover = (
        wide
        * high
        * (depth[:, None] < depth[..., None])
        * solid[:, None]
        / (rows[..., WIDTH] * rows[..., HEIGHT] + 1e-9)[..., None]
    )
    return rows, in_frame * (1 - cover).prod(2) * ~_behind_buildings(world, places, rng)


def _behind_buildings(world: World, places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The blocks at the two near corners hide the far parts of the side roads."""
    streets, (x, y) = world.streets, world.camera.track.T[..., None]
    corner_x = np.where(places[..., 0] > 0, *(streets.half_widths[0] + 3 + rng.exponential(6, 2)) * (1, -1))
    corner_y = -streets.half_widths[1] - 3
    beyond = (places[..., 0] - x) * (corner_y - y) / np.maximum(places[..., 1] - y, 0.1)
    return (y < corner_y) & (places[..., 1] > corner_y) & (beyond / (corner_x - x) > 1)


def _noisy(
    boxes: np.ndarray,
    kinds: np.ndarray,
    clarity: np.ndarray,
    chance: np.ndarray,
    world: World,
    rng: np.random.Generator,
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    frames, count = clarity.shape
    agents = np.where(np.arange(count) < len(world.agents), np.arange(count), -1)
    # Some things are found twice, in part or beside themselves; and some scenery is taken for a road user.
    twice, ghosts = rng.integers(count, size=count // 3) if count else np.zeros(0, int), rng.poisson(rng.gamma(2, 2))
    false = np.zeros((frames, ghosts, COLUMNS))
    height = np.exp(rng.uniform(np.log(0.008), np.log(0.05), ghosts))
    turned = (world.camera.yaw - world.camera.yaw[0])[:, None] * 0.5 / np.tan(world.camera.field_of_view / 2)
    horizon = (2 * world.camera.horizon - 1) * 0.2
    false_kinds = rng.choice([CAR, PEDESTRIAN, TWO_WHEELER, SIGN], ghosts, p=[0.45, 0.4, 0.05, 0.1])
    false[..., X], false[..., BOTTOM] = (
        rng.uniform(-0.5, 0.5, ghosts) - turned,
        horizon + height * rng.uniform(0.3, 1.3, ghosts),
    )
    false[..., WIDTH], false[..., HEIGHT] = height * np.where(false_kinds == CAR, 1.6, 0.4), height
    false[..., COLOUR] = rng.uniform(0.1, 0.6, (ghosts, 1))
    rows, kinds = np.concatenate([boxes, boxes[:, twice], false], 1), np.concatenate([kinds, kinds[twice], false_kinds])
    chance = np.concatenate(
        [chance, chance[:, twice] * rng.uniform(0, 0.25), (abs(false[..., X]) < 0.5) * rng.beta(1, 2, ghosts)], 1
    )
    clarity = np.concatenate([clarity, clarity[:, twice] * 0, np.zeros((frames, ghosts))], 1)
    agents = np.concatenate([agents, np.full(len(twice) + ghosts, -1)])
    jitter = (
        rng.uniform(0.02, 0.06)
        * (1 + 2 * (agents < 0) * (kinds != SIGN))[:, None]
        * rng.standard_t(4, (*chance.shape, 4)).clip(-5, 5)
    )
    jitter *= (1.6 - 0.4 * clarity.clip(0, 2))[..., None]
    rows[..., :2] += jitter[..., :2] * rows[..., WIDTH : HEIGHT + 1] * 0.6
    rows[..., WIDTH : HEIGHT + 1] = rows[..., WIDTH : HEIGHT + 1].clip(1e-3) * np.exp(jitter[..., 2:] * (1.6, 1))
    rows[..., SCORE] = 1 - 0.5 * rng.random(chance.shape) ** (0.5 + 3 * clarity.clip(0, 3) * chance)
    # Distant riders are taken for pedestrians, and so are some near ones whose vehicle is missed.
    as_rider = rng.random(chance.shape) < rng.uniform(0.6, 1, len(kinds)) / (
        1 + np.exp(-3 * (clarity - rng.uniform(0.2, 1.2)))
    )
    rows[..., KIND] = np.where((kinds == TWO_WHEELER) & ~as_rider, PEDESTRIAN, kinds)
    as_car = (
        (kinds == TWO_WHEELER) & (rng.random(len(kinds)) < 0.15) & (rng.random(chance.shape) < 0.6) & (clarity < 0.8)
    )
    rows[..., KIND] = np.where(as_car, CAR, rows[..., KIND])
    mistaken = (kinds != SIGN) & (rng.random(chance.shape) < 0.015)
    rows[..., KIND] = np.where(mistaken, rng.integers(3, size=chance.shape), rows[..., KIND])
    rows[..., WIDTH] = np.where(
        (kinds == TWO_WHEELER) & ~as_rider, np.minimum(rows[..., WIDTH], 0.55 * rows[..., HEIGHT]), rows[..., WIDTH]
    )
    rows[..., COLOUR] += rng.normal(0, 0.02, (*chance.shape, 1)).cumsum(0) + rng.normal(0, 0.035, (*chance.shape, 1))
    # Some road users are hard to find for their looks, in frame after frame.
    found = rng.random(chance.shape) < chance * np.where(
        rng.random(len(kinds)) < 0.1, rng.uniform(0.3, 0.8, len(kinds)), 1
    )
    return [table[kept] for table, kept in zip(rows.astype(np.float32), found, strict=True)], [
        agents[kept] for kept in found
    ]


def _flow(world: World, focal: float, rng: np.random.Generator) -> np.ndarray:
    """The scenery is at a distance that the camera cannot know, and at times the flow finds nothing."""
    camera, frames = world.camera, len(world.times)
    turn = np.diff(camera.yaw, prepend=camera.yaw[0])
    advance = np.hypot(*np.diff(camera.track, axis=0, prepend=camera.track[:1]).T)
    distance = np.exp(rng.uniform(np.log(25), np.log(110)) + rng.normal(0, 0.12, frames).cumsum())
    shift = -np.tan(turn.clip(-1, 1)) * focal * (1 + rng.uniform(0, 0.08) / focal**2) * rng.normal(1, 0.08, frames)
    zoom = np.minimum(advance / distance, 0.4)
    motion = np.stack([shift + zoom * rng.normal(0, 0.05, frames), zoom + shift * rng.normal(0, 0.15, frames)], 1)
    fails = rng.random(frames) < 0.01 + 2.5 * np.maximum(0, abs(shift) + zoom - 0.12)
    return ((motion + rng.normal(0, 3e-4, (frames, 2))) * ~fails[:, None]).astype(np.float32)
