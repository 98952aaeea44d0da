"""The layout of a random junction or plain road, and the paths that cross it.

Lengths are in metres, with the junction's centre at the origin, x to the ego's right and y ahead. Traffic keeps right;
a mirrored scene has left-hand traffic. Arms 0 to 3 are the roads Z1 to Z4, and corner n lies between arms n and n + 1.
"""

from dataclasses import dataclass

import numpy as np

PAVEMENT = 4.0  # its width
_FAR = 250.0
_BEND = np.linspace(0, 1, 9)[:, None]


def right_of(direction: np.ndarray) -> np.ndarray:
    return direction[..., ::-1] * (1, -1)


class Route:
    """A polyline. Distances along it count from where it enters the junction, or steps onto the road."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        along = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
        self.along = along - along[1]
        self.crossing = float(self.along[-2])  # the length of the part in the junction, or on the road

    def at(self, distances: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(distances, self.along, self.points[:, axis]) for axis in (0, 1)], -1)

    def heading(self, distances: np.ndarray) -> np.ndarray:
        step = self.at(distances + 1.2) - self.at(distances - 1.2)
        return step / (np.hypot(*step.T)[:, None] + 1e-9)


@dataclass(frozen=True, eq=False)
class Streets:
    outward: np.ndarray  # (4, 2): each arm's direction from the centre
    half_widths: np.ndarray  # (4,)
    mouths: np.ndarray  # (4,): how far from the centre each arm's pedestrian crossing lies
    arms: list[int]  # those that exist

    @property
    def is_junction(self) -> bool:
        return len(self.arms) > 2

    def along_and_across(self, arm: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where points, (..., 2), are: how far out along an arm, and how far from its centre line."""
        return points @ self.outward[arm], np.abs(points @ right_of(self.outward[arm]))

    def lane(self, arm: int, rng: np.random.Generator, place: float | None = None) -> float:
        """A lane's offset from its arm's centre line. `place` runs from the inner lane, 0, to the outer, 1."""
        lanes = max(1, int(self.half_widths[arm] / 3.3))
        number = min(lanes - 1, int(lanes * (rng.random() if place is None else place)))
        return (number + 0.5) * min(3.6, self.half_widths[arm] / lanes) + rng.normal(0, 0.25)

    def vehicle_route(self, origin: int, destination: int, rng: np.random.Generator) -> Route:
        turn = (destination - origin) % 4  # 1 is right, 2 straight on and 3 left
        place = rng.random() if turn == 2 or rng.random() < 0.25 else float(turn == 1)
        inward, outward = -self.outward[origin], self.outward[destination]
        enter = self.lane(origin, rng, place) * right_of(inward) - self.mouths[origin] * inward
        leave = self.lane(destination, rng, place) * right_of(outward) + self.mouths[destination] * outward
        pull = np.hypot(*(leave - enter)) * rng.uniform(0.28, 0.45)
        first, second, rest = enter + pull * inward, leave - pull * outward, 1 - _BEND
        bend = rest**3 * enter + 3 * rest * _BEND * (rest * first + _BEND * second) + _BEND**3 * leave
        return Route(np.vstack([enter - _FAR * inward, bend, leave + _FAR * outward]))

    def kerb(self, arm: int, side: int, distance: float, margin: float = 0) -> np.ndarray:
        """A point `margin` beyond an arm's edge. Side 1 is toward the next arm anticlockwise, and -1 the other."""
        return distance * self.outward[arm] - side * (self.half_widths[arm] + margin) * right_of(self.outward[arm])

    def pedestrian_route(self, arm: int, side: int, rng: np.random.Generator) -> Route:
        """Across an arm, from its kerb on `side`, with some way along the pavement before and after."""
        offset = self.mouths[arm] + rng.normal(0, 1.0)
        start, end = (self.kerb(arm, each, offset + rng.normal(0, 0.5)) for each in (side, -side))
        across = (end - start) / np.hypot(*(end - start))
        before, after = (across + rng.choice([0, 0, 2, -1]) * self.outward[arm] for _ in range(2))
        return Route(np.array([start - 30 * before, start, end, end + 30 * after]))


def random_streets(rng: np.random.Generator, half_widths: tuple[float, float], skew: float, plain: bool) -> Streets:
    """A crossroads, a T-junction or, with `plain`, a road without either. Side roads turn by up to `skew` degrees."""
    tilt = rng.uniform(-skew, skew) * (rng.random() < 0.35)
    angles = np.radians(np.array([-90, tilt, 90, 180 + tilt]) + rng.normal(0, 2.5, 4) * (0, 1, 1, 1))
    widths = np.tile(rng.uniform(*half_widths, 2) ** 0.5 * rng.uniform(*half_widths, 2) ** 0.5, 2)
    absent = rng.choice([-1, 1, 2, 3], p=[0.7, 0.09, 0.12, 0.09])
    arms = [0, 2] if plain else [arm for arm in range(4) if arm != absent]
    return Streets(
        np.stack([np.cos(angles), np.sin(angles)], 1), widths, np.roll(widths, 1) + rng.uniform(1.5, 6), arms
    )
