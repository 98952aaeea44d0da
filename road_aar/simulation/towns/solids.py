"""3D models made of tapered boxes: the shapes of road users, and the geometry that all boxes share.

Axes: T frames, N boxes. Lengths are in metres.
"""

from typing import NamedTuple

import numpy as np

from road_aar.simulation.streets import right_of
from road_aar.simulation.towns.town import Town
from road_aar.simulation.world import Agent

# A box's four sides and its top, by its corners. They are wound anticlockwise as seen from outside.
FACES = np.array([(0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7), (4, 5, 6, 7)])
_COLOURS = {"glass": (35, 45, 58), "dark": (22, 22, 25), "lamp": (250, 245, 215), "red": (200, 25, 20)}
_STRIDE = 1.4  # the distance that a pedestrian covers in two steps


class Box(NamedTuple):
    """A tapered box in an object's own coordinates, in metres.

    `back` and `front` are measured forward from the object's centre, and `bottom` and `top` up from the ground.
    `material` selects a road user's colour.
    """

    material: str
    back: float
    front: float
    width: float
    bottom: float
    top: float
    taper: tuple[float, float, float] = (0, 0, 0)  # the inset of the top: at the back, the front and each side
    side: float = 0  # the offset to the right
    swing: float = 0  # how far the bottom moves to and fro with each stride


class Solids(NamedTuple):
    """The boxes of one object in world coordinates, in the order in which they are painted."""

    corners: np.ndarray  # (T, N, 8, 3), or (1, N, 8, 3) for a static object
    colours: np.ndarray  # (N, 3): RGB
    glows: np.ndarray  # (N,) bool: true for lamps, which neither shade nor night darkens


def _vehicle(
    length: float, waist: float, roof: float, cabin: tuple[float, float], rake: tuple[float, float]
) -> list[Box]:
    """Return the boxes of a four-wheeler: wheels, body, lamps, windows and roof.

    `waist` and `roof` are the heights of the body and the roof. `cabin` is where the windows begin and end along the
    vehicle, and `rake` is how far they lean in at the back and the front.
    """
    end, (back, front) = length / 2, cabin
    return [
        *(Box("dark", x - 0.33, x + 0.33, 1.86, 0, 0.6, (0.08, 0.08, 0)) for x in (0.85 - end, end - 0.85)),
        Box("body", -end, end, 1.82, 0.3, waist, (0.08, 0.15, 0.03)),
        *(Box("lamp", end - 0.1, end, 0.36, 0.6, 0.78, side=side) for side in (-0.62, 0.62)),
        *(Box("red", -end, 0.1 - end, 0.36, 0.68, 0.85, side=side) for side in (-0.62, 0.62)),
        Box("glass", back, front, 1.74, waist, roof - 0.07, (*rake, 0.16)),
        Box("body", back + rake[0], front - rake[1], 1.44, roof - 0.07, roof),
    ]


def _person(hip: float, lean: float, swing: float) -> list[Box]:
    """Return the boxes of a person whose hips are at the height `hip`: legs, arms, torso, head and hair.

    `lean` moves the shoulders forward, as for a rider. `swing` is how far the feet move to and fro with each stride.
    """
    return [
        *(Box("legs", -0.1, 0.1, 0.18, hip - 0.86, hip, side=0.11 * side, swing=swing * side) for side in (-1, 1)),
        *(
            Box("body", -0.06, 0.06, 0.11, hip, hip + 0.55, side=0.28 * side, swing=-swing * side / 2)
            for side in (-1, 1)
        ),
        Box("body", -0.15, 0.15, 0.46, hip, hip + 0.6, (lean, -lean, 0.01)),
        Box("skin", lean - 0.1, lean + 0.1, 0.19, hip + 0.61, hip + 0.78),
        Box("hair", lean - 0.12, lean + 0.1, 0.21, hip + 0.78, hip + 0.87, (0.03, 0.03, 0.03)),
    ]


def _wheels(radius: float, width: float) -> list[Box]:
    """Return the boxes of a two-wheeler's two wheels.

    Each wheel is a hexagon, made of two boxes that narrow toward the ground and toward the top.
    """
    inset = radius / 2
    return [
        box
        for x in (-0.62, 0.62)
        for box in (
            Box("dark", x - inset, x + inset, width, 0, radius, (-inset, -inset, 0)),
            Box("dark", x - radius, x + radius, width, radius, 2 * radius, (inset, inset, 0)),
        )
    ]


_CARS = [
    _vehicle(4.6, 0.92, 1.45, (-1.55, 1.05), (0.55, 0.7)),  # saloon
    _vehicle(4.2, 1.0, 1.62, (-2.0, 0.95), (0.3, 0.6)),  # hatchback
    [*_vehicle(4.7, 1.1, 1.8, (0.4, 1.8), (0, 0.5)), Box("body", -2.3, 0.45, 1.76, 1.1, 1.82, (0.03, 0, 0.1))],  # van
    _vehicle(4.9, 1.05, 1.7, (-0.5, 1.15), (0.1, 0.5)),  # pick-up
]
_LARGE = [
    _vehicle(4.5, 0.8, 1.5, (-2.2, 2.15), (0.02, 0.05)),  # bus
    [*_vehicle(4.5, 0.85, 1.3, (1.2, 2.1), (0, 0.15)), Box("load", -2.25, 1.1, 1.9, 0.6, 1.6)],  # lorry
]
_TWO_WHEELERS = [
    [*_wheels(0.33, 0.06), Box("load", -0.35, 0.5, 0.06, 0.55, 0.7), *_person(0.95, 0.2, 0.1)],  # bicycle
    [*_wheels(0.3, 0.16), Box("load", -0.85, 0.65, 0.4, 0.4, 0.9, (0.1, 0.15, 0.05)), *_person(0.88, 0.12, 0)],
]
_WALKER = _person(0.86, 0, 0.3)


def road_user(agent: Agent, town: Town, rng: np.random.Generator) -> Solids:
    """Build an agent's 3D model for every frame, with a random body type and random colours of clothes and parts.

    The model is scaled by `agent.scale`, so that its size matches the one that its labels were computed for.
    """
    if agent.kind == "C":
        boxes = _LARGE[rng.integers(2)] if agent.scale > 1.3 else _CARS[rng.choice(len(_CARS), p=town.build_odds)]
    else:
        boxes = _TWO_WHEELERS[rng.integers(2)] if agent.kind == "K" else _WALKER
    colours = _COLOURS | {
        "body": 1.2 * agent.colour + rng.normal(0, 45, 3) * (rng.random() < 0.35),
        "legs": rng.uniform(20, 110) + rng.uniform(0, 1) * np.array([-10, 0, 25]),
        "skin": rng.uniform(0.35, 1) * np.array([240, 195, 165]),
        "hair": rng.uniform(0.1, 1) ** 2 * np.array([170, 140, 100]),
        "load": rng.uniform(40, 230) + rng.normal(0, 25, 3),
    }
    steps = np.linalg.norm(np.diff(agent.track, axis=0, prepend=agent.track[:1]), axis=1)
    gait = np.sin(2 * np.pi * steps.cumsum() / _STRIDE + rng.uniform(0, 7)) * steps.any()
    scale = agent.scale ** np.array([1, 0.4, 1])
    return Solids(
        placed(boxes, agent.track, agent.heading, scale, gait),
        np.array([colours[box.material] for box in boxes], float),
        np.array([box.material in ("lamp", "red") for box in boxes]),
    )


def placed(
    boxes: list[Box],
    track: np.ndarray,
    heading: np.ndarray,
    scale: np.ndarray | float = 1,
    gait: np.ndarray | float = 0,
) -> np.ndarray:
    """Return the world coordinates of the boxes' corners, (T, N, 8, 3), for an object that follows `track`.

    `track` and `heading` are (T, 2). `scale` multiplies the length, width and height. `gait` is the limbs' swing in
    each frame, from -1 to 1.
    """
    back, front, width, bottom, top, *taper, side, swing = np.array(
        [(*box[1:6], *box.taper, *box[7:]) for box in boxes]
    ).T
    is_front, to_right, is_top = np.array([(1, 1, 0, 0) * 2, (1, -1, -1, 1) * 2, (0,) * 4 + (1,) * 4])[..., None]
    forward = np.where(is_front, front - is_top * taper[1], back + is_top * taper[0])
    right = side + to_right * (width / 2 - is_top * taper[2])
    forward, right, up = (np.stack([forward, right, np.where(is_top, top, bottom)], -1) * scale).T
    forward = forward + np.reshape(gait, (-1, 1, 1)) * (swing * (1 - is_top)).T
    track, heading = track[:, None, None], heading[:, None, None]
    plan = track + forward[..., None] * heading + right[..., None] * right_of(heading)
    return np.concatenate([plan, np.broadcast_to(up[..., None], (*plan.shape[:-1], 1))], -1)
