"""Random traffic on random streets: the paths of the ego and the other road users, and the routes that get labels.

Lengths are in metres and times in seconds. Distances are measured along a `Route`, where 0 is the entry to the
junction.
"""

from dataclasses import dataclass

import numpy as np

from road_aar.simulation.streets import Route, Streets, random_streets
from road_aar.simulation.world import Camera, World

_STOP_LINE = 4.0  # metres from a waiting vehicle's centre to the pedestrian crossing
_SPEEDS = {"C": (3.0, 12.0), "K": (2.5, 11.0), "P": (0.9, 2.4)}  # metres a second
_COUNTED_SHARE = 0.4  # A vehicle is labelled only if it covers this share of the junction during the clip.
_COUNTED_METRES = 2.5  # A pedestrian is labelled only if they walk this far on the road.


@dataclass(frozen=True)
class Ranges:
    """The ranges from which a random world's settings are sampled. Each pair is a minimum and a maximum.

    The defaults give clear footage and strict labels.
    """

    half_width: tuple[float, float] = (3.3, 12.0)  # of a road, in metres
    skew: float = 30  # the most that the cross street is skewed, in degrees
    camera_height: tuple[float, float] = (1.15, 2.4)  # metres
    field_of_view: tuple[float, float] = (52, 128)  # degrees, horizontal
    seconds: tuple[float, float] = (3.5, 18)  # the clip's duration
    plain_roads: float = 0.15  # the probability of a road with no junction
    jitter: tuple[float, float] = (1, 1)  # a factor on the noise of boxes, colours and scores. DETR's is about 0.6
    flaws: tuple[float, float] = (0, 0)  # from 0 to 1: how often boxes are lost, merged, cut, doubled or false
    leniency: tuple[float, float] = (0, 0)  # from 0 to 1: the higher, the less of a crossing earns a label


def random_world(rng: np.random.Generator, frames: int, ranges: Ranges) -> World:
    """Sample a world for a clip of `frames` frames: streets, the ego's path, traffic, bystanders and signs."""
    streets = random_streets(rng, ranges.half_width, ranges.skew, rng.random() < ranges.plain_roads)
    shortest, longest = ranges.seconds
    times = np.linspace(0, shortest * (longest / shortest) ** rng.beta(1.6, 2.2), frames)
    world = _world_with_ego(streets, times, ranges, rng)
    if streets.is_junction:
        for _ in range(min(9, rng.poisson(2.3) + (rng.random() < 0.85))):
            kind = rng.choice(["C", "K", "P"], p=[0.46, 0.25, 0.29])
            count = 1 if rng.random() < 0.62 else 2 + min(4, rng.poisson(1.0 if kind == "P" else 0.6))
            if kind == "P":
                _add_crossing_pedestrians(world, str(kind), count, rng)
            else:
                _add_crossing_vehicles(world, str(kind), count, rng)
    else:
        _add_passing_traffic(world, rng)
    _add_bystanders(world, rng)
    _add_signs(world, rng)
    return world


def _distances_at_speed(
    times: np.ndarray, speed: float, start_time: float | None, rng: np.random.Generator
) -> np.ndarray:
    """Return the metres travelled by each of the evenly spaced `times`, at a speed that varies around `speed`.

    With a `start_time`, the agent stands still until then, and then accelerates to that speed.
    """
    speeds = speed * (1 + 0.25 * rng.random() * np.sin(times * rng.uniform(0.3, 1.2) + rng.uniform(0, 7)))
    if start_time is not None:
        speeds = speeds * ((times - start_time) / rng.uniform(1, 4)).clip(0, 1)
    return speeds.cumsum() * times[1]


def _distances_braking(times: np.ndarray, stop: float, rng: np.random.Generator) -> np.ndarray:
    """Return a vehicle's distance along its route at each of `times`, as it brakes to a halt at distance `stop`.

    It may be standing there from the start.
    """
    time_left = (rng.uniform(0, 1.1) * times[-1] * (rng.random() < 0.45) - times).clip(0)
    return stop - np.minimum(rng.uniform(0.4, 1.3) * time_left**2, 9 * time_left)


def _world_with_ego(streets: Streets, times: np.ndarray, ranges: Ranges, rng: np.random.Generator) -> World:
    """Return a world with a random ego path, camera and noise levels, but with no agents or signs yet."""
    exits = [arm for arm in streets.arms if arm]
    exit_arm = 2 if 2 in exits and rng.random() < 0.35 else int(rng.choice(exits))
    route = streets.vehicle_route(0, exit_arm, rng)
    if rng.random() < (0.35 if streets.is_junction else 0.08):
        is_inside = rng.random() < 0.12  # The ego waits in the junction for a gap in oncoming traffic.
        stop = (
            rng.uniform(0, 0.35 * route.crossing_length) if is_inside else -rng.uniform(0.5, 4) - rng.exponential(2.5)
        )
        distances, exit_arm = _distances_braking(times, stop, rng), 0
    elif streets.is_junction:
        distances = _distances_through_junction(times, route.crossing_length, rng)
    else:
        distances = _distances_at_speed(times, rng.uniform(3, min(18, 150 / times[-1])), None, rng) - 60
    heading = route.heading(distances)
    yaw = np.unwrap(np.arctan2(*heading.T)) + rng.normal(0, 0.03) + rng.normal(0, 0.04) * np.sin(distances / 25)
    field_of_view = np.radians(rng.uniform(*ranges.field_of_view))
    camera = Camera(route.at(distances), yaw, rng.uniform(*ranges.camera_height), field_of_view, rng.normal(0.52, 0.06))
    enters, leaves = times[np.searchsorted(distances[:-1], (0, 0.7 * route.crossing_length))].tolist()
    jitter, flaws, leniency = (rng.uniform(*each) for each in (ranges.jitter, ranges.flaws, ranges.leniency))
    return World(streets, camera, times, jitter, flaws, leniency, exit_arm, enters, leaves)


def _distances_through_junction(times: np.ndarray, crossing_length: float, rng: np.random.Generator) -> np.ndarray:
    """Return the ego's distance along its route at each of `times`, as it drives toward and into the junction.

    It typically covers the approach and much of the junction. Sometimes it starts inside the junction, starts from a
    standstill, or pauses on the way.
    """
    start, end = -rng.uniform(2, 6) - rng.exponential(6), crossing_length * rng.uniform(0.2, 1.1) + rng.exponential(5)
    beginning = rng.random()
    if beginning < 0.3:  # The clip begins on the near pedestrian crossing, or in the junction.
        start = rng.uniform(-3, 0.55 * crossing_length)
        end = start + rng.uniform(3, 25)
    elif beginning < 0.45:  # A long clip may begin far before the junction.
        start -= rng.uniform(0, 3 * times[-1])
    start_time = rng.uniform(-0.1, 0.7) * times[-1] if rng.random() < 0.35 else None
    distances = _distances_at_speed(times, 1, start_time, rng)
    if start_time is None and rng.random() < 0.4:  # The ego pauses on the way to yield.
        pause = np.exp(-(((times / times[-1] - rng.uniform(0.2, 0.8)) / rng.uniform(0.15, 0.35)) ** 2))
        distances = (1 - pause).cumsum() * times[1]
    return start + (distances - distances[0]) * min((end - start) / (np.ptp(distances) + 1e-6), 11)


def _add_crossing_vehicles(world: World, kind: str, count: int, rng: np.random.Generator) -> None:
    """Add up to `count` vehicles of one kind that follow each other through the junction on one random route.

    Only those that cover enough of the junction during the clip get the route as their label.
    """
    streets, times = world.streets, world.times
    origin, destination = rng.choice(streets.arms, 2, replace=False).tolist()
    speed = rng.uniform(*_SPEEDS[kind]) * (1 if (destination - origin) % 4 == 2 else 0.7)
    # `midway` is when the first vehicle is halfway through. For most, that is while the ego can still see the junction.
    latest = world.ego_enters + 0.5 if origin == 0 and rng.random() < 0.7 else world.ego_leaves + 0.5
    midway = rng.uniform(0, 1) * min(times[-1], latest) - rng.exponential(1) * (rng.random() < 0.15)
    waits = rng.random() < 0.3
    route = streets.vehicle_route(origin, destination, rng)
    for position in range(count):
        if waits:
            start_time = (
                midway - (route.crossing_length / 2 + _STOP_LINE) / speed - 1 + position * rng.uniform(0.3, 1.2)
            )
            early = max(0.0, -start_time - 1) * speed
            distances = (
                _distances_at_speed(times, speed, start_time, rng)
                + early
                - _STOP_LINE
                - position * (6 if kind == "C" else 2.5)
            )
        else:
            distances = _distances_at_speed(times, speed * rng.normal(1, 0.06), None, rng)
            distances += (
                route.crossing_length / 2 - np.interp(midway, times, distances) - speed * max(0, midway - times[-1])
            )
            midway += (5.5 if kind == "C" else 1.5) / speed + rng.exponential(0.9)
        crosses = (
            np.ptp(distances.clip(0, route.crossing_length))
            >= _COUNTED_SHARE * (1 - 0.8 * world.leniency) * route.crossing_length
        )
        _add_on_route(world, kind, route, distances, f"Z{origin + 1}-Z{destination + 1}" if crosses else None, rng)
        if rng.random() < 0.5:
            route = streets.vehicle_route(origin, destination, rng)


def _add_crossing_pedestrians(world: World, kind: str, count: int, rng: np.random.Generator) -> None:
    """Add up to `count` pedestrians who cross one random arm of the junction in the same direction.

    Only those who walk far enough on the road during the clip get the route as their label.
    """
    streets, times = world.streets, world.times
    arm, side = int(rng.choice(streets.arms)), int(rng.choice([-1, 1]))
    corners = (arm, (arm - 1) % 4)[::side]
    speed, spread = rng.uniform(*_SPEEDS[kind]) * (1.6 if rng.random() < 0.15 else 1), rng.uniform(0.5, 3)
    moment = rng.uniform(0, 1) * min(times[-1], world.ego_enters if arm == 0 else world.ego_leaves)
    share, start_time = rng.uniform(0.1, 0.9), rng.uniform(-2, 0.5 * times[-1]) if rng.random() < 0.25 else None
    for _ in range(count):
        route = streets.pedestrian_route(arm, side, rng)
        distances = _distances_at_speed(times, speed * rng.normal(1, 0.1), start_time, rng)
        if start_time is None:
            distances += share * route.crossing_length - np.interp(moment, times, distances) + rng.normal(0, spread)
        else:
            distances -= rng.uniform(0.3, 2.5)
        crosses = np.ptp(distances.clip(0, route.crossing_length)) >= _COUNTED_METRES * (1 - 0.6 * world.leniency)
        _add_on_route(world, kind, route, distances, f"C{corners[0] + 1}-C{corners[1] + 1}" if crosses else None, rng)


def _add_on_route(
    world: World, kind: str, route: Route, distances: np.ndarray, name: str | None, rng: np.random.Generator
) -> None:
    """Add an agent that is at `distances` along `route` in each frame, unless it would collide.

    `name` is the route's label, such as `Z1-Z4`, or None for an unlabelled agent.
    """
    world.add(kind, route.at(distances), route.heading(distances), name, rng)


def _add_passing_traffic(world: World, rng: np.random.Generator) -> None:
    """Add unlabelled vehicles to a road with no junction: oncoming ones, and ones that drive ahead of the ego."""
    times, ego = world.times, world.camera.track[:, 1]
    for _ in range(rng.poisson(3)):
        kind, oncoming = "C" if rng.random() < 0.85 else "K", rng.random() < 0.6
        route = world.streets.vehicle_route(2 * oncoming, 2 - 2 * oncoming, rng)
        if oncoming:
            distances = (
                _distances_at_speed(times, rng.uniform(4, 15), None, rng)
                - ego[0]
                - rng.uniform(10, 40 + 15 * times[-1])
            )
        else:
            distances = ego + rng.uniform(8, 50) + _distances_at_speed(times, rng.normal(0.3, 1), None, rng)
        _add_on_route(world, kind, route, distances + route.crossing_length / 2, None, rng)


def _add_bystanders(world: World, rng: np.random.Generator) -> None:
    """Add unlabelled agents: parked and queuing vehicles, traffic away from the junction, and people on pavements."""
    streets, times, density = world.streets, world.times, rng.gamma(1.5, 0.7)
    lined = rng.random() < 0.15  # The road ahead is lined with parked cars on both sides, as in an old town.
    for arm in streets.arms:
        outward, crosswalk = streets.outward[arm], streets.crosswalk_distances[arm] if streets.is_junction else -4
        reach = 25 if streets.is_junction else 70
        for side in (-1, 1):
            distance = crosswalk + rng.uniform(4, reach)
            has_parking = rng.random() < (0.3 if streets.is_junction else 0.6)
            is_lined = lined and arm == 2
            distance = crosswalk + rng.uniform(3, 9) if is_lined else distance
            for _ in range(rng.poisson(6) if is_lined else rng.poisson(1.8 * density) * has_parking):
                kind = "C" if rng.random() < 0.93 else "K"
                world.add(kind, streets.kerb(arm, side, distance, rng.normal(0, 0.7)), outward, None, rng)
                distance += 5.3 + rng.exponential(1 if is_lined else 3)
            for _ in range(rng.poisson(0.3 * density)):
                walked = rng.normal(0, 1.3) * times[:, None] * outward
                world.add(
                    "P",
                    streets.kerb(arm, side, crosswalk + rng.uniform(2, reach), rng.uniform(0.7, 4)) + walked,
                    outward,
                    None,
                    rng,
                )
            if streets.is_junction and rng.random() < 0.16:
                corner = streets.kerb(arm, side, crosswalk, rng.uniform(1, 3))
                for _ in range(1 + rng.poisson(1.2 * density)):
                    world.add("P", corner + rng.normal(0, 0.9, 2), outward, None, rng)
        if streets.is_junction:
            _add_waiting_and_distant(world, arm, density, rng)


def _add_waiting_and_distant(world: World, arm: int, density: float, rng: np.random.Generator) -> None:
    """Add unlabelled vehicles on one arm: queues at its stop line, and traffic that stays outside the junction.

    `density` scales their expected number.
    """
    streets, times = world.streets, world.times
    other = int(rng.choice([each for each in streets.arms if each != arm]))
    for _ in range(rng.poisson(0.35 * density)):
        route = streets.vehicle_route(arm, other, rng)
        distances = _distances_braking(times, -_STOP_LINE - rng.exponential(1), rng)
        for position in range(1 + rng.poisson(0.7)):
            _add_on_route(world, "C" if rng.random() < 0.88 else "K", route, distances - 6.5 * position, None, rng)
    for _ in range(rng.poisson((0.8 if arm == 2 else 0.2) * density)):
        leaving = rng.random() < 0.5
        route = streets.vehicle_route(*((other, arm) if leaving else (arm, other)), rng)
        distances = _distances_at_speed(times, rng.uniform(1, 9), None, rng)
        distances += route.crossing_length + rng.uniform(0, 50) if leaving else -distances[-1] - rng.uniform(3, 50)
        _add_on_route(world, "C" if rng.random() < 0.88 else "K", route, distances, None, rng)


def _add_signs(world: World, rng: np.random.Generator) -> None:
    """Set `world.signs` to random traffic lights or stop signs, for most junctions and for a few plain roads.

    On a plain road, they stand far ahead of the ego.
    """
    streets = world.streets
    if rng.random() < (0.7 if streets.is_junction else 0.15):
        count = 1 + rng.poisson(2.5)
        ahead = rng.choice([-1, 1, 1], count) * streets.crosswalk_distances[0] + rng.normal(0, 2, count)
        if not streets.is_junction:
            ahead += world.camera.track[-1, 1] + rng.uniform(45, 110)
        across = rng.uniform(-1.3, 1.3, count) * streets.half_widths[0]
        world.signs = np.stack([across, ahead, rng.uniform(2.2, 6, count)], 1)
