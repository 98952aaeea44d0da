"""Scripted scenes that act out a given set of labels on one fixed crossroads.

Lengths are in metres, with the junction's centre at the origin, x to the ego's right and y ahead. Traffic keeps
right. Colours, timing, clutter and the camera's set-up are sampled independently of the labels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from road_aar.labels.atomic_activities import CORNERS, EGO_ACTIONS, ROADS, Activity
from road_aar.simulation.streets import PAVEMENT, Streets, right_of
from road_aar.simulation.world import Agent, Camera

_ROAD_EDGE = 4.5  # the distance from a road's centre line to its edge
_CROSSWALK = 6.2  # the distance from the junction's centre to a pedestrian crossing
_PAVEMENT_EDGE = _ROAD_EDGE + PAVEMENT
_LANE = 2.2  # the distance from a road's centre line to the middle of a lane
_FAR = 60.0  # how far a vehicle's path extends before and after the junction
_CROSSROADS = Streets(np.array(list(ROADS.values())), np.full(4, _ROAD_EDGE), np.full(4, _CROSSWALK), [0, 1, 2, 3])


@dataclass
class Scene:
    """Everything that the flat-colour renderer needs for one clip: agents, buildings, colours, camera and streets."""

    parties: list[list[Agent]]  # the agents of each activity
    bystanders: list[Agent]  # agents that belong to no party, such as parked cars and standing people
    buildings: np.ndarray  # (n, 8): x, y, width, depth, height and RGB
    palette: dict[str, np.ndarray]
    camera: Camera
    streets: Streets

    @property
    def agents(self) -> list[Agent]:
        """Return all agents in one list: the bystanders first, and then those of each activity."""
        return [*self.bystanders, *(agent for party in self.parties for agent in party)]


def make_scene(activities: Sequence[Activity], ego: int, frames: int, rng: np.random.Generator) -> Scene:
    """Build a random scene of `frames` frames in which agents perform exactly the given activities.

    `ego` is the ego vehicle's action, as an index into `EGO_ACTIONS`.
    """
    time = np.linspace(0, 1, frames)
    parties = []
    early = rng.choice([-1, 1])
    for activity in activities:
        kind, group = activity.agent_type[0], activity.agent_type.endswith("+")
        midway = rng.uniform(0.38, 0.62)
        if activity._replace(agent_type=kind if group else f"{kind}+") in activities:
            # A single agent and a group on one route pass at different times, or they would look like one group.
            midway = 0.5 + 0.24 * (early if group else -early)
        agents_for = _pedestrians_for if kind == "P" else _vehicles_for
        parties.append(agents_for(activity, int(rng.integers(2, 4)) if group else 1, time - midway, rng))
    return Scene(
        parties, _bystanders(frames, rng), _buildings(rng), random_palette(rng), _camera(ego, time, rng), _CROSSROADS
    )


def _random_agent(kind: str, track: np.ndarray, heading: np.ndarray, rng: np.random.Generator) -> Agent:
    """Create an agent on `track`, (frames, 2), with a random bright colour and size. `heading` is normalized here."""
    heading = np.broadcast_to(heading / np.linalg.norm(heading, axis=-1, keepdims=True), track.shape)
    colour = rng.permutation([rng.uniform(170, 255), rng.uniform(0, 255), rng.uniform(0, 90)])
    return Agent(kind, track, heading, colour, rng.uniform(0.9, 1.1))


def _vehicles_for(activity: Activity, count: int, time: np.ndarray, rng: np.random.Generator) -> list[Agent]:
    """Create `count` vehicles that drive the activity's route in single file.

    `time`, (frames,), is in clip lengths. The middle of the file is halfway through the junction at time 0.
    """
    inward, outward = -np.array(ROADS[activity.origin]), np.array(ROADS[activity.destination])
    lane = _LANE + rng.uniform(-0.4, 0.4)
    enter = lane * right_of(inward) - _CROSSWALK * inward
    leave = lane * right_of(outward) + _CROSSWALK * outward
    corner = enter + inward * np.dot(leave - enter, inward) * (0.5 if inward @ outward else 1)
    u = np.linspace(0, 1, 13)[:, None]
    bend = (1 - u) ** 2 * enter + 2 * u * (1 - u) * corner + u**2 * leave
    path = np.vstack([enter - _FAR * inward, bend, leave + _FAR * outward])
    along = np.concatenate([[0], np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()])

    def at(distance: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(distance, along, path[:, axis]) for axis in (0, 1)], -1)

    kind = activity.agent_type[0]
    speed, gap = rng.uniform(26, 34), rng.uniform(0.9, 1.15) * (5.6 if kind == "C" else 3.4)
    distances = [along[-1] / 2 + speed * time + gap * (place - (count - 1) / 2) for place in range(count)]
    return [_random_agent(kind, at(distance), at(distance + 1) - at(distance - 1), rng) for distance in distances]


def _pedestrians_for(activity: Activity, count: int, time: np.ndarray, rng: np.random.Generator) -> list[Agent]:
    """Create `count` pedestrians who wait at the activity's first corner, cross the road and stop at its second.

    `time`, (frames,), is in clip lengths. They are halfway across the road at time 0.
    """
    start, end = (_CROSSWALK * np.array(CORNERS[place]) for place in (activity.origin, activity.destination))
    forward = (end - start) / np.linalg.norm(end - start)
    track = start + (end - start) * np.clip(0.5 + time / rng.uniform(0.7, 0.95), 0, 1)[:, None]
    side = right_of(forward) * rng.choice([-1, 1])
    places = np.arange(count) - (count - 1) / 2
    offsets = [place * (1.3 * forward + 0.9 * side) + rng.uniform(-0.3, 0.3, 2) for place in places]
    return [_random_agent("P", track + offset, forward, rng) for offset in offsets]


def _bystanders(frames: int, rng: np.random.Generator) -> list[Agent]:
    """Create up to four parked cars and standing pedestrians beside the roads. They have no activity."""
    agents = []
    for kind in rng.choice(["C", "P"], rng.integers(0, 5)):
        road = np.array(ROADS[rng.choice(["Z2", "Z3", "Z4"])])
        kerb = rng.choice([-1, 1]) * (_ROAD_EDGE + (1.0 if kind == "C" else rng.uniform(1, 3.5)))
        position = road * rng.uniform(10, 22) + right_of(road) * kerb
        agents.append(_random_agent(str(kind), np.tile(position, (frames, 1)), road, rng))
    return agents


def _buildings(rng: np.random.Generator) -> np.ndarray:
    """Return four random buildings, (4, 8), as rows of `Scene.buildings`.

    They stand beyond the cross street, where they hide no road.
    """
    rows = []
    for side in (-1, 1):
        edge = _PAVEMENT_EDGE + rng.uniform(1, 4)
        for width, depth, height in rng.uniform((8, 8, 5), (18, 14, 14), (2, 3)):
            front = _PAVEMENT_EDGE + rng.uniform(1, 5)
            colour = rng.uniform(90, 190) + rng.uniform(-25, 25, 3)
            rows.append([side * (edge + width / 2), front + depth / 2, width, depth, height, *colour])
            edge += width + rng.uniform(0, 5)
    return np.array(rows)


def random_palette(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return slightly randomized RGB colours, from 0 to 255, for the sky, grass, pavement, road and road paint."""
    light = rng.uniform(0.75, 1.15)
    colours = {
        "sky": (160, 190, 220),
        "grass": (90, 125, 80),
        "pavement": (145, 140, 135),
        "road": (85, 85, 90),
        "paint": (170, 170, 165),
    }
    return {name: light * np.array(colour) + rng.uniform(-10, 10, 3) for name, colour in colours.items()}


def _camera(ego: int, time: np.ndarray, rng: np.random.Generator) -> Camera:
    """Create the camera of an ego vehicle that performs action `ego`, an index into `EGO_ACTIONS`.

    The vehicle either waits, or drives up to the junction and begins any turn as the clip ends. `time`, (frames,),
    runs from 0 to 1.
    """
    turn = ROADS[EGO_ACTIONS[ego]][0]
    advance = rng.uniform(2.5, 4) if ego else 0
    y = -rng.uniform(13, 15) + advance * (time - 0.6)
    x = rng.uniform(0.5, 2) + 0.8 * turn * time**3
    yaw = np.radians(rng.uniform(-3, 3) + turn * rng.uniform(10, 18) * time**3)
    return Camera(
        np.stack([x, y], -1),
        yaw,
        rng.uniform(3.6, 4.2),
        np.radians(rng.uniform(104, 112)),
        rng.uniform(0.17, 0.23),
    )
