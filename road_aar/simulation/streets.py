"""The layout of a random junction or plain road, and the paths that cross it.

Lengths are in metres, with the junction's centre at the origin, x to the ego's right and y ahead. Traffic keeps right;
a mirrored scene has left-hand traffic. Arms 0 to 3 are the roads Z1 to Z4, and corner n lies between arms n and n + 1.
"""

from dataclasses import dataclass

import numpy as np

PAVEMENT = 4.0  # the pavement's width
_FAR = 250.0  # how far a vehicle's route extends before and after the junction
_BEND = np.linspace(0, 1, 9)[:, None]  # where the Bezier curve through the junction is sampled


def right_of(direction: np.ndarray) -> np.ndarray:
    """Return ground directions, (..., 2), rotated by 90 degrees to the right (clockwise as seen from above)."""
    return direction[..., ::-1] * (1, -1)


class Route:
    """A path on the ground, as a polyline of points, (n, 2), in metres.

    Distance 0 is its second point, where a vehicle enters the junction or a pedestrian steps onto the road. The
    approach has negative distances.
    """

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        along = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
        self.along = along - along[1]
        self.crossing_length = float(self.along[-2])  # the length inside the junction, or across the road

    def at(self, distances: np.ndarray) -> np.ndarray:
        """Return the positions, (n, 2), at these distances along the route, (n,)."""
        return np.stack([np.interp(distances, self.along, self.points[:, axis]) for axis in (0, 1)], -1)

    def heading(self, distances: np.ndarray) -> np.ndarray:
        """Return the unit direction of travel, (n, 2), at these distances along the route, (n,)."""
        step = self.at(distances + 1.2) - self.at(distances - 1.2)
        return step / (np.hypot(*step.T)[:, None] + 1e-9)


@dataclass(frozen=True, eq=False)
class Streets:
    """The geometry of a crossroads, T-junction or plain road: up to four straight arms that meet at the origin."""

    outward: np.ndarray  # (4, 2): each arm's direction from the centre
    half_widths: np.ndarray  # (4,)
    crosswalk_distances: np.ndarray  # (4,): from the centre to each arm's pedestrian crossing
    arms: list[int]  # the numbers of the arms that exist

    @property
    def is_junction(self) -> bool:
        return len(self.arms) > 2

    def along_and_across(self, arm: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far along an arm the points, (..., 2), lie, and their unsigned distance from its centre line."""
        return points @ self.outward[arm], np.abs(points @ right_of(self.outward[arm]))

    def lane_offset(self, arm: int, rng: np.random.Generator, position: float | None = None) -> float:
        """Return the distance in metres from an arm's centre line to the middle of a lane, with a little noise.

        `position` selects the lane, from 0 for the innermost to 1 for the outermost. By default the lane is random.
        """
        lanes = max(1, int(self.half_widths[arm] / 3.3))
        number = min(lanes - 1, int(lanes * (rng.random() if position is None else position)))
        return (number + 0.5) * min(3.6, self.half_widths[arm] / lanes) + rng.normal(0, 0.25)

    def vehicle_route(self, origin: int, destination: int, rng: np.random.Generator) -> Route:
        """Return a random route that comes in on arm `origin`, curves through the junction and leaves on `destination`.

        Most turning vehicles use the lane on the side of their turn.
        """
        turn = (destination - origin) % 4  # 1 is right, 2 straight on and 3 left
        lane_position = rng.random() if turn == 2 or rng.random() < 0.25 else float(turn == 1)
        inward, outward = -self.outward[origin], self.outward[destination]
        enter = (
            self.lane_offset(origin, rng, lane_position) * right_of(inward) - self.crosswalk_distances[origin] * inward
        )
        leave = (
            self.lane_offset(destination, rng, lane_position) * right_of(outward)
            + self.crosswalk_distances[destination] * outward
        )
        pull = np.hypot(*(leave - enter)) * rng.uniform(0.28, 0.45)
        first, second, rest = enter + pull * inward, leave - pull * outward, 1 - _BEND
        bend = rest**3 * enter + 3 * rest * _BEND * (rest * first + _BEND * second) + _BEND**3 * leave
        return Route(np.vstack([enter - _FAR * inward, bend, leave + _FAR * outward]))

    def kerb(self, arm: int, side: int, distance: float, margin: float = 0) -> np.ndarray:
        """Return the point, (2,), that is `distance` metres out along an arm and `margin` metres beyond its kerb.

        `side` is 1 for the kerb toward the next arm anticlockwise, and -1 for the other.
        """
        return distance * self.outward[arm] - side * (self.half_widths[arm] + margin) * right_of(self.outward[arm])

    def pedestrian_route(self, arm: int, side: int, rng: np.random.Generator) -> Route:
        """Return a random route across an arm, near its pedestrian crossing, that starts from the kerb on `side`.

        The route includes a stretch of walking before and after the road.
        """
        offset = self.crosswalk_distances[arm] + rng.normal(0, 1.0)
        start, end = (self.kerb(arm, each, offset + rng.normal(0, 0.5)) for each in (side, -side))
        across = (end - start) / np.hypot(*(end - start))
        before, after = (across + rng.choice([0, 0, 2, -1]) * self.outward[arm] for _ in range(2))
        return Route(np.array([start - 30 * before, start, end, end + 30 * after]))


def random_streets(rng: np.random.Generator, half_widths: tuple[float, float], skew: float, plain: bool) -> Streets:
    """Return a random crossroads or T-junction or, if `plain` is set, a road with no junction.

    `half_widths` is the range of a road's half width in metres. The cross street is skewed by up to `skew` degrees.
    """
    tilt = rng.uniform(-skew, skew) * (rng.random() < 0.35)
    angles = np.radians(np.array([-90, tilt, 90, 180 + tilt]) + rng.normal(0, 2.5, 4) * (0, 1, 1, 1))
    widths = np.tile(rng.uniform(*half_widths, 2) ** 0.5 * rng.uniform(*half_widths, 2) ** 0.5, 2)
    absent = rng.choice([-1, 1, 2, 3], p=[0.7, 0.09, 0.12, 0.09])
    arms = [0, 2] if plain else [arm for arm in range(4) if arm != absent]
    return Streets(
        np.stack([np.cos(angles), np.sin(angles)], 1), widths, np.roll(widths, 1) + rng.uniform(1.5, 6), arms
    )
