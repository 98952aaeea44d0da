"""Random traffic on random streets: who moves where, what the ego does, and which activities that makes."""

from dataclasses import dataclass

import numpy as np

from road_aar.simulation.streets import Route, Streets, random_streets
from road_aar.simulation.world import Camera, World

_STOP_LINE = 4.0  # metres before a pedestrian crossing, where a waiting vehicle's middle is
_SPEEDS = {"C": (3.0, 12.0), "K": (2.5, 11.0), "P": (0.9, 2.4)}  # metres a second
_COUNTED_SHARE = 0.4  # of a junction that a vehicle must cross during the clip
_COUNTED_METRES = 2.5  # that a pedestrian must walk on the road


@dataclass(frozen=True)
class Ranges:
    """What a world's settings are drawn from. The defaults have clear footage and strict labels."""

    half_width: tuple[float, float] = (3.3, 12.0)
    skew: float = 30  # degrees
    camera_height: tuple[float, float] = (1.15, 2.4)
    field_of_view: tuple[float, float] = (52, 128)  # degrees
    seconds: tuple[float, float] = (3.5, 18)
    plain_roads: float = 0.15  # their share
    jitter: tuple[float, float] = (1, 1)  # a factor on the noise of boxes, colours and scores. DETR's is about 0.6
    flaws: tuple[float, float] = (0, 0)  # from 0 to 1: how often boxes are lost, merged, cut, doubled or false
    leniency: tuple[float, float] = (0, 0)  # from 0 to 1: how little of a crossing the annotator needs to see


def random_world(rng: np.random.Generator, frames: int, ranges: Ranges) -> World:
    streets = random_streets(rng, ranges.half_width, ranges.skew, rng.random() < ranges.plain_roads)
    shortest, longest = ranges.seconds
    times = np.linspace(0, shortest * (longest / shortest) ** rng.beta(1.6, 2.2), frames)
    world = _with_ego(streets, times, ranges, rng)
    if streets.is_junction:
        for _ in range(min(9, rng.poisson(2.3) + (rng.random() < 0.85))):
            kind = rng.choice(["C", "K", "P"], p=[0.46, 0.25, 0.29])
            count = 1 if rng.random() < 0.62 else 2 + min(4, rng.poisson(1.0 if kind == "P" else 0.6))
            (_add_walkers if kind == "P" else _add_drivers)(world, str(kind), count, rng)
    else:
        _add_passing_traffic(world, rng)
    _add_bystanders(world, rng)
    _add_signs(world, rng)
    return world


def _travelled(times: np.ndarray, speed: float, sets_off: float | None, rng: np.random.Generator) -> np.ndarray:
    """Distances at `times`: at about `speed`, or gathering that speed from the time `sets_off`."""
    speeds = speed * (1 + 0.25 * rng.random() * np.sin(times * rng.uniform(0.3, 1.2) + rng.uniform(0, 7)))
    if sets_off is not None:
        speeds = speeds * ((times - sets_off) / rng.uniform(1, 4)).clip(0, 1)
    return speeds.cumsum() * times[1]


def _stopping(times: np.ndarray, place: float, rng: np.random.Generator) -> np.ndarray:
    """Distances of a vehicle that brakes to a halt at `place`, or has done so already."""
    left = (rng.uniform(0, 1.1) * times[-1] * (rng.random() < 0.45) - times).clip(0)
    return place - np.minimum(rng.uniform(0.4, 1.3) * left**2, 9 * left)


def _with_ego(streets: Streets, times: np.ndarray, ranges: Ranges, rng: np.random.Generator) -> World:
    """A world that has no agents yet."""
    ways = [arm for arm in streets.arms if arm]
    way = 2 if 2 in ways and rng.random() < 0.35 else int(rng.choice(ways))
    route = streets.vehicle_route(0, way, rng)
    if rng.random() < (0.35 if streets.is_junction else 0.08):
        is_inside = rng.random() < 0.12  # it waits for a gap in the oncoming traffic
        place = rng.uniform(0, 0.35 * route.crossing) if is_inside else -rng.uniform(0.5, 4) - rng.exponential(2.5)
        distances, way = _stopping(times, place, rng), 0
    elif streets.is_junction:
        distances = _through_junction(times, route.crossing, rng)
    else:
        distances = _travelled(times, rng.uniform(3, min(18, 150 / times[-1])), None, rng) - 60
    heading = route.heading(distances)
    yaw = np.unwrap(np.arctan2(*heading.T)) + rng.normal(0, 0.03) + rng.normal(0, 0.04) * np.sin(distances / 25)
    view = np.radians(rng.uniform(*ranges.field_of_view))
    camera = Camera(route.at(distances), yaw, rng.uniform(*ranges.camera_height), view, rng.normal(0.52, 0.06))
    enters, leaves = times[np.searchsorted(distances[:-1], (0, 0.7 * route.crossing))].tolist()
    jitter, flaws, leniency = (rng.uniform(*each) for each in (ranges.jitter, ranges.flaws, ranges.leniency))
    return World(streets, camera, times, jitter, flaws, leniency, way, enters, leaves)


def _through_junction(times: np.ndarray, crossing: float, rng: np.random.Generator) -> np.ndarray:
    """Distances of an ego that covers the way to the junction and much of the junction, at times with a wait."""
    start, end = -rng.uniform(2, 6) - rng.exponential(6), crossing * rng.uniform(0.2, 1.1) + rng.exponential(5)
    beginning = rng.random()
    if beginning < 0.3:  # the clip begins on the near crossing, or in the junction
        start = rng.uniform(-3, 0.55 * crossing)
        end = start + rng.uniform(3, 25)
    elif beginning < 0.45:  # a long clip may begin far up the road
        start -= rng.uniform(0, 3 * times[-1])
    sets_off = rng.uniform(-0.1, 0.7) * times[-1] if rng.random() < 0.35 else None
    distances = _travelled(times, 1, sets_off, rng)
    if sets_off is None and rng.random() < 0.4:  # it yields on the way
        pause = np.exp(-(((times / times[-1] - rng.uniform(0.2, 0.8)) / rng.uniform(0.15, 0.35)) ** 2))
        distances = (1 - pause).cumsum() * times[1]
    return start + (distances - distances[0]) * min((end - start) / (np.ptp(distances) + 1e-6), 11)


def _add_drivers(world: World, kind: str, count: int, rng: np.random.Generator) -> None:
    streets, times = world.streets, world.times
    origin, destination = rng.choice(streets.arms, 2, replace=False).tolist()
    speed = rng.uniform(*_SPEEDS[kind]) * (1 if (destination - origin) % 4 == 2 else 0.7)
    # When the first is in the middle of the junction. Most are there while the ego can still see it.
    latest = world.ego_enters + 0.5 if origin == 0 and rng.random() < 0.7 else world.ego_leaves + 0.5
    midway = rng.uniform(0, 1) * min(times[-1], latest) - rng.exponential(1) * (rng.random() < 0.15)
    waits = rng.random() < 0.3
    route = streets.vehicle_route(origin, destination, rng)
    for place in range(count):
        if waits:
            sets_off = midway - (route.crossing / 2 + _STOP_LINE) / speed - 1 + place * rng.uniform(0.3, 1.2)
            early = max(0.0, -sets_off - 1) * speed
            distances = (
                _travelled(times, speed, sets_off, rng) + early - _STOP_LINE - place * (6 if kind == "C" else 2.5)
            )
        else:
            distances = _travelled(times, speed * rng.normal(1, 0.06), None, rng)
            distances += route.crossing / 2 - np.interp(midway, times, distances) - speed * max(0, midway - times[-1])
            midway += (5.5 if kind == "C" else 1.5) / speed + rng.exponential(0.9)
        crosses = (
            np.ptp(distances.clip(0, route.crossing)) >= _COUNTED_SHARE * (1 - 0.8 * world.leniency) * route.crossing
        )
        _add_on_route(world, kind, route, distances, f"Z{origin + 1}-Z{destination + 1}" if crosses else None, rng)
        if rng.random() < 0.5:
            route = streets.vehicle_route(origin, destination, rng)


def _add_walkers(world: World, kind: str, count: int, rng: np.random.Generator) -> None:
    streets, times = world.streets, world.times
    arm, side = int(rng.choice(streets.arms)), int(rng.choice([-1, 1]))
    corners = (arm, (arm - 1) % 4)[::side]
    speed, spread = rng.uniform(*_SPEEDS[kind]) * (1.6 if rng.random() < 0.15 else 1), rng.uniform(0.5, 3)
    moment = rng.uniform(0, 1) * min(times[-1], world.ego_enters if arm == 0 else world.ego_leaves)
    share, sets_off = rng.uniform(0.1, 0.9), rng.uniform(-2, 0.5 * times[-1]) if rng.random() < 0.25 else None
    for _ in range(count):
        route = streets.pedestrian_route(arm, side, rng)
        distances = _travelled(times, speed * rng.normal(1, 0.1), sets_off, rng)
        if sets_off is None:
            distances += share * route.crossing - np.interp(moment, times, distances) + rng.normal(0, spread)
        else:
            distances -= rng.uniform(0.3, 2.5)
        crosses = np.ptp(distances.clip(0, route.crossing)) >= _COUNTED_METRES * (1 - 0.6 * world.leniency)
        _add_on_route(world, kind, route, distances, f"C{corners[0] + 1}-C{corners[1] + 1}" if crosses else None, rng)


def _add_on_route(
    world: World, kind: str, route: Route, distances: np.ndarray, name: str | None, rng: np.random.Generator
) -> None:
    world.add(kind, route.at(distances), route.heading(distances), name, rng)


def _add_passing_traffic(world: World, rng: np.random.Generator) -> None:
    """On a plain road: oncoming vehicles, and those that go the ego's way. None of them counts."""
    times, ego = world.times, world.camera.track[:, 1]
    for _ in range(rng.poisson(3)):
        kind, oncoming = "C" if rng.random() < 0.85 else "K", rng.random() < 0.6
        route = world.streets.vehicle_route(2 * oncoming, 2 - 2 * oncoming, rng)
        if oncoming:
            distances = _travelled(times, rng.uniform(4, 15), None, rng) - ego[0] - rng.uniform(10, 40 + 15 * times[-1])
        else:
            distances = ego + rng.uniform(8, 50) + _travelled(times, rng.normal(0.3, 1), None, rng)
        _add_on_route(world, kind, route, distances + route.crossing / 2, None, rng)


def _add_bystanders(world: World, rng: np.random.Generator) -> None:
    """Parked and queuing vehicles, traffic away from the junction, and people on the pavement."""
    streets, times, busy = world.streets, world.times, rng.gamma(1.5, 0.7)
    lined = rng.random() < 0.15  # the road ahead is parked full on both sides, as in an old town
    for arm in streets.arms:
        outward, mouth = streets.outward[arm], streets.mouths[arm] if streets.is_junction else -4
        reach = 25 if streets.is_junction else 70
        for side in (-1, 1):
            distance = mouth + rng.uniform(4, reach)
            has_parking = rng.random() < (0.3 if streets.is_junction else 0.6)
            is_lined = lined and arm == 2
            distance = mouth + rng.uniform(3, 9) if is_lined else distance
            for _ in range(rng.poisson(6) if is_lined else rng.poisson(1.8 * busy) * has_parking):
                kind = "C" if rng.random() < 0.93 else "K"
                world.add(kind, streets.kerb(arm, side, distance, rng.normal(0, 0.7)), outward, None, rng)
                distance += 5.3 + rng.exponential(1 if is_lined else 3)
            for _ in range(rng.poisson(0.3 * busy)):
                walked = rng.normal(0, 1.3) * times[:, None] * outward
                world.add(
                    "P",
                    streets.kerb(arm, side, mouth + rng.uniform(2, reach), rng.uniform(0.7, 4)) + walked,
                    outward,
                    None,
                    rng,
                )
            if streets.is_junction and rng.random() < 0.16:
                corner = streets.kerb(arm, side, mouth, rng.uniform(1, 3))
                for _ in range(1 + rng.poisson(1.2 * busy)):
                    world.add("P", corner + rng.normal(0, 0.9, 2), outward, None, rng)
        if streets.is_junction:
            _add_waiting_and_distant(world, arm, busy, rng)


def _add_waiting_and_distant(world: World, arm: int, busy: float, rng: np.random.Generator) -> None:
    streets, times = world.streets, world.times
    other = int(rng.choice([each for each in streets.arms if each != arm]))
    for _ in range(rng.poisson(0.35 * busy)):
        route = streets.vehicle_route(arm, other, rng)
        distances = _stopping(times, -_STOP_LINE - rng.exponential(1), rng)
        for place in range(1 + rng.poisson(0.7)):
            _add_on_route(world, "C" if rng.random() < 0.88 else "K", route, distances - 6.5 * place, None, rng)
    for _ in range(rng.poisson((0.8 if arm == 2 else 0.2) * busy)):
        leaving = rng.random() < 0.5
        route = streets.vehicle_route(*((other, arm) if leaving else (arm, other)), rng)
        distances = _travelled(times, rng.uniform(1, 9), None, rng)
        distances += route.crossing + rng.uniform(0, 50) if leaving else -distances[-1] - rng.uniform(3, 50)
        _add_on_route(world, "C" if rng.random() < 0.88 else "K", route, distances, None, rng)


def _add_signs(world: World, rng: np.random.Generator) -> None:
    """Most junctions have traffic lights or stop signs. A plain road may have some far ahead."""
    streets = world.streets
    if rng.random() < (0.7 if streets.is_junction else 0.15):
        count = 1 + rng.poisson(2.5)
        ahead = rng.choice([-1, 1, 1], count) * streets.mouths[0] + rng.normal(0, 2, count)
        if not streets.is_junction:
            ahead += world.camera.track[-1, 1] + rng.uniform(45, 110)
        across = rng.uniform(-1.3, 1.3, count) * streets.half_widths[0]
        world.signs = np.stack([across, ahead, rng.uniform(2.2, 6, count)], 1)
