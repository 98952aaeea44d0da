"""What a detector and the optical flow would make of a simulated world, with their misses, jitter and confusions.

Each flaw is one that DETR shows on real frames. `World.flaws` scales those that depend on the footage.
Axes: T frames, N things (agents and then signs).
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from road_aar.simulation.projection import TrueBoxes, behind_buildings, true_boxes
from road_aar.simulation.world import World
from road_aar.tracks.detections import CAR, COLOUR, COLUMNS, HEIGHT, KIND, PEDESTRIAN, SCORE, SIGN, TWO_WHEELER, WIDTH

_HARD_TO_FIND = np.array([0.8, 1.25, 1.1, 1.1])  # by kind: a factor on the height that a detector needs


class Observation(NamedTuple):
    detections: list[np.ndarray]  # a table for each frame
    motion: np.ndarray  # (T, 2)
    agents: list[np.ndarray]  # for each row of each table, the agent that it shows, or -1
    activities: list[str | None]  # of each agent


@dataclass
class _Candidates:
    """Boxes that the detector may report. The last axis of each array is N."""

    sides: np.ndarray  # (4, T, N): left, top, right and bottom
    chance: np.ndarray  # (T, N): that it is reported
    clarity: np.ndarray  # (T, N): the log of its height over the height at which half are found
    colours: np.ndarray  # (3, N)
    kinds: np.ndarray
    agents: np.ndarray  # the agent that it shows, or -1

    def take(self, columns: np.ndarray) -> _Candidates:
        return _Candidates(*(getattr(self, each.name)[..., columns] for each in fields(self)))

    def followed_by(self, *others: _Candidates) -> _Candidates:
        parts = ([getattr(part, each.name) for part in (self, *others)] for each in fields(self))
        return _Candidates(*(np.concatenate(arrays, -1) for arrays in parts))


def observe(world: World, rng: np.random.Generator) -> Observation:
    focal = 0.5 / np.tan(world.camera.field_of_view / 2)
    half_height = rng.choice([1 / 6, 0.25]) if focal < 0.6 else rng.choice([1 / 6, 0.25], p=[0.15, 0.85])
    boxes = true_boxes(world, focal, half_height, rng)
    boxes.visible[behind_buildings(world, rng)] = 0
    things = _things(world, boxes, rng)
    # A lenient annotator sees smaller agents than the detector does.
    activities = world.activities((boxes.visible > 0.3) & (things.clarity > -0.4 - 0.8 * world.leniency))
    _merge_and_cut_overlapping(things, boxes.covers, world.flaws, rng)
    candidates = things.followed_by(_duplicates(things, world.flaws, rng), _ghosts(world, focal, half_height, rng))
    rows = _noisy_rows(candidates, world, rng)
    found = rng.random(candidates.chance.shape) < candidates.chance
    tables = [table[kept] for table, kept in zip(rows, found, strict=True)]
    return Observation(tables, _flow(world, focal, rng), [candidates.agents[kept] for kept in found], activities)


def _things(world: World, boxes: TrueBoxes, rng: np.random.Generator) -> _Candidates:
    kinds, count, flaws = boxes.kinds, len(boxes.kinds), world.flaws
    # The height at which half of the agents are found: small for sharp footage, and larger for small or dark frames.
    limit = np.exp(rng.uniform(np.log(0.007), np.log(0.024)) + 0.3 * flaws + rng.normal(0, 0.25 + 0.15 * flaws, count))
    clarity = np.log((boxes.sides[3] - boxes.sides[1]).clip(1e-4) / (limit * _HARD_TO_FIND[kinds]))
    chance = boxes.visible.clip(0, 0.6) / 0.6 * rng.uniform(0.88, 1) / (1 + np.exp(-4 * clarity))
    # Some road users are hard to find for their looks, and some are lost for a run of frames.
    chance *= np.where(rng.random(count) < 0.1 + 0.1 * flaws, rng.uniform(0.3 - 0.2 * flaws, 0.8, count), 1)
    is_lost = abs(np.linspace(0, 1, len(chance))[:, None] - rng.random(count)) < rng.exponential(0.13, count)
    chance *= ~(is_lost & (rng.random(count) < 0.3 * flaws))
    colours = np.array([*(agent.colour / 255 for agent in world.agents), *[(0.2,) * 3] * len(world.signs)])
    agents = np.where(kinds == SIGN, -1, np.arange(count))
    return _Candidates(boxes.sides, chance, clarity, colours.reshape(-1, 3).T, kinds, agents)


def _merge_and_cut_overlapping(things: _Candidates, covers: np.ndarray, flaws: float, rng: np.random.Generator) -> None:
    """A detector may box only the part of a thing that shows, or give two things that overlap one box."""
    frame, back, front = np.nonzero(covers & (things.chance[:, None] > 0) & (things.chance[..., None] > 0))
    behind, before = things.sides[:, frame, back], things.sides[:, frame, front]
    is_alike = (things.kinds[back] == things.kinds[front]) & (before[3] - before[1] < 1.5 * (behind[3] - behind[1]))
    draw = rng.random(len(frame))
    merged = is_alike & (draw < flaws * np.where(things.clarity[frame, front] < 1, 0.4, 0.12))
    keeps_right = (behind[2] - before[2]) > (before[0] - behind[0])
    left = np.where(keeps_right, before[2], behind[0])
    right = np.where(keeps_right, behind[2], before[0])
    is_cut = (draw > 1 - 0.7 * flaws) & (right - left > 0.25 * (behind[2] - behind[0]))
    things.sides[::2, frame[is_cut], back[is_cut]] = left[is_cut], right[is_cut]
    both = np.concatenate([np.minimum(behind[:2], before[:2]), np.maximum(behind[2:], before[2:])])
    things.sides[:, frame[merged], front[merged]] = both[:, merged]
    things.chance[frame[merged], back[merged]] *= 0.3


def _duplicates(things: _Candidates, flaws: float, rng: np.random.Generator) -> _Candidates:
    """Second boxes on a thing: beside it, on a part of it, or on its rider or driver."""
    copies = things.take(np.flatnonzero(rng.random(len(things.kinds)) < 0.33 + 0.2 * flaws))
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


def _ghosts(world: World, focal: float, half_height: float, rng: np.random.Generator) -> _Candidates:
    """Scenery that is taken for a road user. In poor footage, so are road markings and the ego's bonnet."""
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
    """(T, N, COLUMNS): what the detector reports for each candidate, if it does."""
    left, top, right, bottom = candidates.sides
    kinds, clarity, shape, flaws = candidates.kinds, candidates.clarity, candidates.chance.shape, world.flaws
    rows = np.zeros((*shape, COLUMNS), np.float32)
    rows[..., :SCORE] = np.stack([(left + right) / 2, bottom, right - left, bottom - top], -1)
    spread = world.jitter * rng.uniform(0.02, 0.06) * np.where(clarity == 0, 4.8, 1.6 - 0.4 * clarity.clip(0, 2))
    jitter = spread[..., None] * rng.standard_t(4, (*shape, 4)).clip(-5, 5)
    sizes = rows[..., WIDTH : HEIGHT + 1].clip(1e-3)
    rows[..., :WIDTH] += 0.6 * jitter[..., :2] * sizes
    rows[..., WIDTH : HEIGHT + 1] = sizes * np.exp(jitter[..., 2:] * (1.6, 1))
    rows[..., WIDTH] *= np.exp(rng.normal(0, 0.15 * flaws, shape) * (kinds == PEDESTRIAN))  # strides
    sureness = clarity.clip(0, 3) * candidates.chance * np.exp(rng.normal(0, 0.7 * flaws, len(kinds)))
    rows[..., SCORE] = 1 - 0.5 * rng.random(shape) ** ((0.5 + 3 * sureness) / world.jitter**1.5)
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
    contrast = 1 - 0.4 * flaws * rng.random()  # in dull footage, all road users look alike
    rows[..., COLOUR] = contrast * candidates.colours.T + world.jitter**1.5 * light
    return rows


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
    motion[:, 0] += rng.normal(0, 0.15 * world.flaws) * zoom  # the scenery on one side is nearer
    return ((motion + rng.normal(0, 3e-4, (frames, 2))) * ~fails[:, None]).astype(np.float32)
