"""Random towns, which differ in their junctions, surfaces, buildings, vehicles and climate."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from road_aar.simulation.traffic import Ranges

TILE = 128  # pixels on each side of a texture
_TOWN_STREAM = 7  # This part of the seed keeps a town's random draws independent of the clips'.


@dataclass(frozen=True, eq=False)
class Town:
    """The look and the statistics that all clips of one town share."""

    ranges: Ranges  # from which its streets and traffic are sampled
    colours: dict[str, np.ndarray]  # RGB of the road, pavement, paint, centre line, verge and leaves
    ground: np.ndarray  # (TILE, TILE) uint8: the grain of the ground, where 128 leaves a colour as it is
    facades: list[np.ndarray]  # each (TILE, TILE, 3) uint8: two storeys, two windows wide
    storeys: float  # the mean number of storeys of a building
    building_share: float  # the probability that a roadside plot has a building
    tree_share: float  # the probability that a roadside spot has a tree
    has_zebras: bool  # if false, a pedestrian crossing is marked by two lines
    build_odds: np.ndarray  # (4,): the probabilities of saloons, hatchbacks, vans and pick-ups
    weather_odds: np.ndarray  # (5,): the probabilities of sun, cloud, rain, fog and night


@lru_cache(maxsize=256)
def make_town(seed: int, number: int) -> Town:
    """Generate the town with this number. The same seed and number always give the same town."""
    rng = np.random.default_rng([seed, _TOWN_STREAM, number])
    narrowest = rng.uniform(3.3, 6)
    ranges = Ranges(
        half_width=(narrowest, narrowest + rng.uniform(1, 3.5)),
        skew=rng.uniform(0, 30),
        camera_height=(1.5, 2.4),
        field_of_view=(80, 120),
        seconds=(3.5, 8),
        plain_roads=0.03,
    )
    is_dry = rng.random() < 0.3
    colours = {
        "road": rng.uniform(60, 135) + rng.normal(0, 2.5, 3),
        "pavement": rng.uniform(120, 185) + rng.uniform(0, 1) ** 2 * np.array([25, -8, -25]),
        "paint": np.full(3, rng.uniform(175, 240)),
        "centre line": np.array([225, 185, 60] if rng.random() < 0.5 else [220, 220, 215]),
        "verge": np.array([160, 140, 100] if is_dry else [85, 115, 60]) + rng.normal(0, 10, 3),
        "leaves": np.array([120, 105, 45] if is_dry else [55, 95, 45]) + rng.normal(0, 10, 3),
    }
    wall = rng.uniform(110, 200) + rng.uniform(-0.4, 1) * np.array([30, -5, -35])
    return Town(
        ranges,
        colours,
        ground=(128 + rng.uniform(8, 20) * noise(rng, (TILE, TILE), 1.3)).clip(0, 255).astype(np.uint8),
        facades=[_facade(wall + rng.normal(0, 25) + rng.normal(0, 10, 3), rng) for _ in range(6)],
        storeys=rng.uniform(1.5, 8),
        building_share=rng.uniform(0.35, 0.95),
        tree_share=rng.uniform(0.1, 0.7),
        has_zebras=rng.random() < 0.65,
        build_odds=rng.dirichlet([4, 4, 2, 1.5]),
        weather_odds=rng.dirichlet([8, 5, 2.5, 1.5, 2]),
    )


def noise(rng: np.random.Generator, size: tuple[int, int], falloff: float = 1.0) -> np.ndarray:
    """Return tileable fractal noise of shape `size`, as float32 with mean 0 and standard deviation 1.

    The amplitude falls with the frequency to the power of `falloff`, so a larger value gives a smoother pattern.
    """
    frequency = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.rfftfreq(size[1]))
    frequency[0, 0] = np.inf
    pattern = np.fft.irfft2(np.fft.rfft2(rng.normal(size=size)) / frequency**falloff, size)
    return (pattern / pattern.std()).astype(np.float32)


def _facade(wall: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random facade texture, (TILE, TILE, 3) uint8: two rows of two windows in a wall of RGB colour `wall`."""
    texture = wall + 7 * noise(rng, (TILE, TILE), 0.8)[..., None]
    cell = TILE // 2
    texture[::cell] *= rng.uniform(0.6, 1)
    half_width, half_height = (cell * rng.uniform((0.15, 0.2), (0.46, 0.36))).astype(int).tolist()
    frame = np.full(3, rng.uniform(40, 235)).tolist()
    for x, y in (cell // 2 + cell * np.array([(0, 0), (0, 1), (1, 0), (1, 1)])).tolist():
        corners = (x - half_width, y - half_height), (x + half_width, y + half_height)
        cv2.rectangle(texture, *corners, (rng.uniform(0.4, 1.6) * np.array([50, 62, 78])).tolist(), cv2.FILLED)
        cv2.rectangle(texture, *corners, frame, 2)
    return cv2.GaussianBlur(texture, (0, 0), 1.2).clip(0, 255).astype(np.uint8)
