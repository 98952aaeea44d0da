"""Simulated detector and optical-flow output for a world, with realistic misses, jitter and confusions.

Each flaw is one that DETR shows on real frames. `World.flaws` scales those that depend on the footage.
Axes: T frames, N objects (the agents and then the signs) or candidate boxes.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from road_aar.simulation.projection import TrueBoxes, behind_buildings, true_boxes
from road_aar.simulation.world import World
from road_aar.tracks.detections import CAR, COLOUR, COLUMNS, HEIGHT, KIND, PEDESTRIAN, SCORE, SIGN, TWO_WHEELER, WIDTH

_DIFFICULTY = np.array([0.8, 1.25, 1.1, 1.1])  # per kind: a factor on the box height that a detector needs


class Observation(NamedTuple):
    """The simulated detections and camera motion of one clip, with the ground truth behind them."""

    detections: list[np.ndarray]  # a detection table for each frame, as in `tracks.detections`
    motion: np.ndarray  # (T, 2): shift and log zoom, as `camera_motion` returns them
    agents: list[np.ndarray]  # for each row of each table: the index of the agent that it shows, or -1
    activities: list[str | None]  # each agent's activity name, or None


@dataclass
class _Candidates:
    """Boxes that the simulated detector may report, each with a probability. The last axis of every array is N."""

    sides: np.ndarray  # (4, T, N): left, top, right and bottom, in frame widths from the centre
    chance: np.ndarray  # (T, N): the probability that the box is reported
    clarity: np.ndarray  # (T, N): log(box height / the height at which half of such objects are detected)
    colours: np.ndarray  # (3, N): RGB, from 0 to 1
    kinds: np.ndarray
    agents: np.ndarray  # the index of the agent that each box shows, or -1

    def take(self, columns: np.ndarray) -> _Candidates:
        """Return a copy that holds only the candidates at these indices."""
        return _Candidates(*(getattr(self, each.name)[..., columns] for each in fields(self)))

    def concatenate(self, *others: _Candidates) -> _Candidates:
        """Return these candidates followed by those of `others`, as one new set."""
        parts = ([getattr(part, each.name) for part in (self, *others)] for each in fields(self))
        return _Candidates(*(np.concatenate(arrays, -1) for arrays in parts))


def observe(world: World, rng: np.random.Generator) -> Observation:
    """Simulate what a detector and optical flow would report for the world, and return it with the true activities."""
    focal = world.camera.focal_length()
    half_height = rng.choice([1 / 6, 0.25]) if focal < 0.6 else rng.choice([1 / 6, 0.25], p=[0.15, 0.85])
    boxes = true_boxes(world, half_height, rng)
    boxes.visible[behind_buildings(world, rng)] = 0
    objects = _true_candidates(world, boxes, rng)
    # With lenient labels, an agent counts even if it is too small for the detector.
    activities = world.activities((boxes.visible > 0.3) & (objects.clarity > -0.4 - 0.8 * world.leniency))
    _merge_and_cut_overlapping(objects, boxes.covers, world.flaws, rng)
    candidates = objects.concatenate(
        _duplicates(objects, world.flaws, rng), _false_positives(world, focal, half_height, rng)
    )
    rows = _noisy_rows(candidates, world, rng)
    found = rng.random(candidates.chance.shape) < candidates.chance
    tables = [table[kept] for table, kept in zip(rows, found, strict=True)]
    return Observation(
        tables, _simulated_camera_motion(world, focal, rng), [candidates.agents[kept] for kept in found], activities
    )


def _true_candidates(world: World, boxes: TrueBoxes, rng: np.random.Generator) -> _Candidates:
    """Return a candidate for each real agent and sign, with its probability of being detected in each frame.

    The probability depends on the box's height and visibility, and on random per-object difficulty and dropouts.
    """
    kinds, count, flaws = boxes.kinds, len(boxes.kinds), world.flaws
    # `limit` is the box height at which half of the objects are detected. It grows for small or dark frames.
    limit = np.exp(rng.uniform(np.log(0.007), np.log(0.024)) + 0.3 * flaws + rng.normal(0, 0.25 + 0.15 * flaws, count))
    clarity = np.log((boxes.sides[3] - boxes.sides[1]).clip(1e-4) / (limit * _DIFFICULTY[kinds]))
    chance = boxes.visible.clip(0, 0.6) / 0.6 * rng.uniform(0.88, 1) / (1 + np.exp(-4 * clarity))
    # Some road users are hard to detect because of their appearance, and some are lost for a run of frames.
    chance *= np.where(rng.random(count) < 0.1 + 0.1 * flaws, rng.uniform(0.3 - 0.2 * flaws, 0.8, count), 1)
    is_lost = abs(np.linspace(0, 1, len(chance))[:, None] - rng.random(count)) < rng.exponential(0.13, count)
    chance *= ~(is_lost & (rng.random(count) < 0.3 * flaws))
    colours = np.array([*(agent.colour / 255 for agent in world.agents), *[(0.2,) * 3] * len(world.signs)])
    agents = np.where(kinds == SIGN, -1, np.arange(count))
    return _Candidates(boxes.sides, chance, clarity, colours.reshape(-1, 3).T, kinds, agents)


def _merge_and_cut_overlapping(
    objects: _Candidates, covers: np.ndarray, flaws: float, rng: np.random.Generator
) -> None:
    """Modify overlapping candidates in place, to imitate how a detector handles occlusion.

    At random, an occluded box is cut to its visible part, or the box in front grows to enclose both and the one
    behind becomes less likely. `covers` is `TrueBoxes.covers`.
    """
    frame, back, front = np.nonzero(covers & (objects.chance[:, None] > 0) & (objects.chance[..., None] > 0))
    back_box, front_box = objects.sides[:, frame, back], objects.sides[:, frame, front]
    is_alike = (objects.kinds[back] == objects.kinds[front]) & (
        front_box[3] - front_box[1] < 1.5 * (back_box[3] - back_box[1])
    )
    draw = rng.random(len(frame))
    merged = is_alike & (draw < flaws * np.where(objects.clarity[frame, front] < 1, 0.4, 0.12))
    keeps_right = (back_box[2] - front_box[2]) > (front_box[0] - back_box[0])
    left = np.where(keeps_right, front_box[2], back_box[0])
    right = np.where(keeps_right, back_box[2], front_box[0])
    is_cut = (draw > 1 - 0.7 * flaws) & (right - left > 0.25 * (back_box[2] - back_box[0]))
    objects.sides[::2, frame[is_cut], back[is_cut]] = left[is_cut], right[is_cut]
    union = np.concatenate([np.minimum(back_box[:2], front_box[:2]), np.maximum(back_box[2:], front_box[2:])])
    objects.sides[:, frame[merged], front[merged]] = union[:, merged]
    objects.chance[frame[merged], back[merged]] *= 0.3


def _duplicates(objects: _Candidates, flaws: float, rng: np.random.Generator) -> _Candidates:
    """Return extra candidates that duplicate a random subset of the objects.

    A duplicate covers the whole object, a part of it, or its rider or driver.
    """
    copies = objects.take(np.flatnonzero(rng.random(len(objects.kinds)) < 0.33 + 0.2 * flaws))
    count = len(copies.kinds)
    copies.chance *= rng.uniform(0, 0.25) + flaws * rng.beta(0.5, 2.5, count)
    copies.clarity *= 0
    left, top, right, bottom = copies.sides
    is_part = rng.random(count) < 0.6 * flaws
    is_person = is_part & (rng.random(count) < np.where(copies.kinds == TWO_WHEELER, 0.7, 0.15))
    width = (right - left) * np.where(is_part, rng.uniform(0.35, 0.8, count), 1)
    height = (bottom - top) * np.where(is_part, rng.uniform(0.55, 1, count), 1)
    width = np.where(is_person, np.minimum(width, 0.5 * height), width)
    left = left + (right - left - width) * rng.beta(0.5, 0.5, count)
    top = top + (bottom - top - height) * rng.random(count) * ~is_person
    copies.sides = np.stack([left, top, left + width, top + height])
    copies.kinds = np.where(is_person, PEDESTRIAN, copies.kinds)
    return copies


def _false_positives(world: World, focal: float, half_height: float, rng: np.random.Generator) -> _Candidates:
    """Return random candidates where there is no object, as if scenery were mistaken for a road user or sign.

    In poor footage, they also stand for road markings and the ego's bonnet.
    """
    count = rng.poisson(rng.gamma(2, 2 + world.flaws))
    kinds = rng.choice([CAR, PEDESTRIAN, TWO_WHEELER, SIGN], count, p=[0.45, 0.4, 0.05, 0.1])
    is_large = rng.random(count) < 0.12 * world.flaws
    height = np.exp(rng.uniform(np.log(0.008), np.log(0.05), count)) * np.where(is_large, 3, 1)
    x = rng.uniform(-0.5, 0.5, count) - focal * (world.camera.yaw - world.camera.yaw[0])[:, None]
    bottom = (2 * world.camera.horizon - 1) * 0.2 + height * rng.uniform(0.3, 1.3, count) + 0 * x
    half_width = height * np.where(kinds == CAR, 0.8, 0.2)
    sides = np.stack([x - half_width, bottom - height, x + half_width, bottom])
    chance = (abs(x) < 0.5) * rng.beta(1, 2, count) * np.where(is_large, 0.4, 1)
    if count and rng.random() < 0.1 * world.flaws:
        sides[..., 0] = np.array([-0.49, half_height - rng.uniform(0.02, 0.08), 0.49, half_height])[:, None]
        kinds[0], chance[:, 0] = CAR, rng.random()
    colours = rng.uniform(0.1, 0.6, count) + np.zeros((3, 1))
    return _Candidates(sides, chance, np.zeros_like(chance), colours, kinds, np.full(count, -1))


def _noisy_rows(candidates: _Candidates, world: World, rng: np.random.Generator) -> np.ndarray:
    """Return the detection row that each candidate would get in each frame if reported: (T, N, COLUMNS).

    The rows have jittered boxes, random scores, noisy colours and sometimes the wrong kind.
    """
    left, top, right, bottom = candidates.sides
    kinds, clarity, shape, flaws = candidates.kinds, candidates.clarity, candidates.chance.shape, world.flaws
    rows = np.zeros((*shape, COLUMNS), np.float32)
    rows[..., :SCORE] = np.stack([(left + right) / 2, bottom, right - left, bottom - top], -1)
    spread = world.jitter * rng.uniform(0.02, 0.06) * np.where(clarity == 0, 4.8, 1.6 - 0.4 * clarity.clip(0, 2))
    jitter = spread[..., None] * rng.standard_t(4, (*shape, 4)).clip(-5, 5)
    sizes = rows[..., WIDTH : HEIGHT + 1].clip(1e-3)
    rows[..., :WIDTH] += 0.6 * jitter[..., :2] * sizes
    rows[..., WIDTH : HEIGHT + 1] = sizes * np.exp(jitter[..., 2:] * (1.6, 1))
    rows[..., WIDTH] *= np.exp(rng.normal(0, 0.15 * flaws, shape) * (kinds == PEDESTRIAN))  # from their strides
    confidence = clarity.clip(0, 3) * candidates.chance * np.exp(rng.normal(0, 0.7 * flaws, len(kinds)))
    rows[..., SCORE] = 1 - 0.5 * rng.random(shape) ** ((0.5 + 3 * confidence) / world.jitter**1.5)
    # Distant riders are taken for pedestrians, and so are some near ones whose vehicle is missed.
    recognized = rng.uniform(0.6 - 0.3 * flaws, 1, len(kinds)) / (1 + np.exp(-3 * (clarity - rng.uniform(0.2, 1.2))))
    as_pedestrian = (kinds == TWO_WHEELER) & (rng.random(shape) > recognized)
    as_car = (kinds == TWO_WHEELER) & (rng.random(len(kinds)) < 0.15 + 0.15 * flaws) & (clarity < 0.8 + flaws)
    as_car &= rng.random(shape) < 0.6
    is_mistaken = (kinds != SIGN) & (rng.random(shape) < 0.015)
    rows[..., KIND] = np.select(
        [is_mistaken, as_car, as_pedestrian], [rng.integers(3, size=shape), CAR, PEDESTRIAN], kinds
    )
    narrowed = np.minimum(rows[..., WIDTH], 0.55 * rows[..., HEIGHT])
    rows[..., WIDTH] = np.where(as_pedestrian & ~as_car, narrowed, rows[..., WIDTH])
    light = rng.normal(0, 0.02, (*shape, 1)).cumsum(0) + rng.normal(0, 0.035, (*shape, 1))
    contrast = 1 - 0.4 * flaws * rng.random()  # In dull footage, all road users look alike.
    rows[..., COLOUR] = contrast * candidates.colours.T + world.jitter**1.5 * light
    return rows


def _simulated_camera_motion(world: World, focal: float, rng: np.random.Generator) -> np.ndarray:
    """Simulate the output of `camera_motion`: each frame's sideways shift in frame widths and its log zoom, (T, 2).

    The zoom depends on a random distance to the scenery, which a camera cannot know. In some frames, mostly with
    fast motion, the flow fails and both values are 0.
    """
    camera, frames = world.camera, len(world.times)
    turn = np.diff(camera.yaw, prepend=camera.yaw[0])
    advance = np.hypot(*np.diff(camera.track, axis=0, prepend=camera.track[:1]).T)
    distance = np.exp(rng.uniform(np.log(25), np.log(110)) + rng.normal(0, 0.12, frames).cumsum())
    shift = -np.tan(turn.clip(-1, 1)) * focal * (1 + rng.uniform(0, 0.08) / focal**2) * rng.normal(1, 0.08, frames)
    zoom = np.minimum(advance / distance, 0.4)
    motion = np.stack([shift + zoom * rng.normal(0, 0.05, frames), zoom + shift * rng.normal(0, 0.15, frames)], 1)
    fails = rng.random(frames) < 0.01 + 2.5 * np.maximum(0, abs(shift) + zoom - 0.12)
    motion[:, 0] += rng.normal(0, 0.15 * world.flaws) * zoom  # The scenery on one side is nearer.
    return ((motion + rng.normal(0, 3e-4, (frames, 2))) * ~fails[:, None]).astype(np.float32)
