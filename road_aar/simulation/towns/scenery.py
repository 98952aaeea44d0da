"""The static scenery around a junction: surfaces, markings, buildings, trees and poles. Lengths are in metres."""

from typing import NamedTuple

import numpy as np

from road_aar.simulation.streets import PAVEMENT, Streets, right_of
from road_aar.simulation.towns.solids import Box, Solids, placed
from road_aar.simulation.towns.town import Town
from road_aar.simulation.world import World

_FAR = 250.0  # how far the roads extend from the centre
_BUILT = 75.0  # how far from the centre the roads are lined with buildings
_STOREY = 3.2  # the height of a storey


class Building(NamedTuple):
    """A building's geometry, with the texture of its walls."""

    solids: Solids  # a single box
    facade: np.ndarray  # one of `Town.facades`


def surfaces(streets: Streets, town: Town) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the layers of the ground in painting order: pavement, kerb, road and markings.

    Each layer is a pair of its rectangles in world coordinates, (N, 4, 3), and their RGB colour.
    """
    layers: dict[str, list[np.ndarray]] = {name: [] for name in ("pavement", "kerb", "road", "paint", "centre line")}

    def add(name: str, arm: int, start: float, end: float, left: float, right: float) -> None:
        """Add a rectangle to the layer `name`, from `start` to `end` along an arm and `left` to `right` across it."""
        axes = np.array([streets.outward[arm], right_of(streets.outward[arm])])
        layers[name].append(np.array([(start, left), (end, left), (end, right), (start, right)]) @ axes)

    for arm in streets.arms:
        edge, crosswalk = streets.half_widths[arm], streets.crosswalk_distances[arm]
        overlap = streets.half_widths[arm - 1] if streets.is_junction else 1
        for name, margin in (("pavement", PAVEMENT), ("kerb", 0.25), ("road", 0)):
            add(name, arm, -overlap - margin, _FAR, -edge - margin, edge + margin)
        start = crosswalk + 2.5 if streets.is_junction else 0
        add("centre line", arm, start, _FAR, -0.1, 0.1)
        if edge > 6.6:  # The road is wide enough for two lanes each way, so it gets dashed lane lines.
            for across in (-edge / 2, edge / 2):
                for along in np.arange(start, 50, 7):
                    add("paint", arm, along, along + 3, across - 0.08, across + 0.08)
        if streets.is_junction:
            add("paint", arm, start - 0.4, start, -edge, 0)  # the stop line
            if town.has_zebras:
                for across in np.arange(0.4 - edge, edge - 0.5, 1.1):
                    add("paint", arm, crosswalk - 1.4, crosswalk + 1.4, across, across + 0.55)
            else:
                for along in (crosswalk - 1.4, crosswalk + 1.2):
                    add("paint", arm, along, along + 0.25, -edge, edge)
    colours = town.colours | {"kerb": 0.6 * town.colours["pavement"]}
    return [(np.pad(each, ((0, 0), (0, 0), (0, 1))), colours[name]) for name, each in layers.items() if each]


def buildings(streets: Streets, town: Town, rng: np.random.Generator) -> list[Building]:
    """Return random buildings along the roads, clear of all pavements.

    They can hide a side road, but not the junction.
    """
    found = []
    for arm in range(4):
        for side in (-1, 1):
            along = streets.half_widths[arm - 1] + PAVEMENT + rng.uniform(1, 6) if streets.is_junction else 0
            while along < (_BUILT if arm in (0, 2) else _BUILT / 2):
                length, depth, setback = rng.uniform((9, 8, 0.5), (22, 14, 6))
                height = _STOREY * (1 + rng.poisson(town.storeys - 1))
                centre = streets.kerb(arm, side, along + length / 2, PAVEMENT + setback + depth / 2)
                box = Box("", -length / 2, length / 2, depth, 0, height)
                corners = placed([box], centre[None], streets.outward[arm][None])
                if rng.random() < town.building_share and _is_clear(streets, corners[0, 0, :4, :2], PAVEMENT):
                    facade = town.facades[rng.integers(len(town.facades))]
                    found.append(Building(Solids(corners, facade.mean((0, 1))[None], np.zeros(1, bool)), facade))
                along += length + rng.exponential(3)
    return found


def street_furniture(world: World, town: Town, rng: np.random.Generator) -> list[Solids]:
    """Return random trees and lamp posts beside the roads, and a traffic light for each of `world.signs`."""
    streets, objects = world.streets, []
    for arm in streets.arms:
        for side in (-1, 1):
            for along in np.arange(streets.crosswalk_distances[arm] + rng.uniform(7, 14), 0.7 * _BUILT, 12):
                position = streets.kerb(arm, side, along, rng.uniform(1, PAVEMENT))
                if rng.random() < town.tree_share:
                    objects.append(_tree(position, town.colours["leaves"], rng))
                elif rng.random() < 0.3:
                    objects.append(_static_solids(position, [Box("", -0.08, 0.08, 0.16, 0, 7)], [(90, 92, 95)]))
    for *position, height in world.signs:
        lamp = [(230, 40, 30), (40, 220, 120)][rng.integers(2)]
        top = max(height, 4.0)  # The light must hang above the traffic.
        boxes = [Box("", -0.2, 0.2, 0.4, top, top + 1), Box("", -0.22, 0.22, 0.25, top + 0.4, top + 0.65)]
        objects.append(
            _static_solids(np.array(position), boxes, [(35, 35, 30), lamp])._replace(glows=np.array([False, True]))
        )
    return objects


def _is_clear(streets: Streets, points: np.ndarray, margin: float) -> bool:
    """Return whether a footprint, (4, 2), stays off every road, where each road is widened by `margin` metres.

    For each road, the footprint must lie wholly to one side of it or wholly behind its start.
    """
    for arm in streets.arms:
        along, across = points @ streets.outward[arm], points @ right_of(streets.outward[arm])
        edge = streets.half_widths[arm] + margin
        if not ((along < -edge).all() or (across > edge).all() or (across < -edge).all()):
            return False
    return True


def _tree(position: np.ndarray, leaves: np.ndarray, rng: np.random.Generator) -> Solids:
    """Build a random tree at `position`: a trunk and five boxes of foliage in shades of the RGB colour `leaves`."""
    size = rng.uniform(1.1, 2.2)
    boxes, colours = [Box("", -0.15, 0.15, 0.3, 0, 3.6)], [np.array([75, 58, 42])]
    for rise in np.sort(rng.uniform(0, 1.6, 5)):
        x, y = rng.normal(0, 0.45 * size, 2)
        half, bottom = size * rng.uniform(0.5, 0.9), 3 + rise * size
        boxes.append(Box("", x - half, x + half, 2 * half, bottom, bottom + 1.3 * half, (half / 2,) * 3, y))
        colours.append(leaves * rng.uniform(0.65, 1.35))
    return _static_solids(position, boxes, colours, rng.uniform(0, 7))


def _static_solids(position: np.ndarray, boxes: list[Box], colours: list, angle: float = 0) -> Solids:
    """Return the boxes as one static object at `position`, (2,), turned clockwise by `angle` radians.

    `colours` has an RGB colour for each box.
    """
    corners = placed(boxes, position[None], np.array([[np.sin(angle), np.cos(angle)]]))
    return Solids(corners, np.array(colours, float), np.zeros(len(boxes), bool))
