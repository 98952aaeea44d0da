"""Conversion of a random world, like those that the track model is trained on, to a renderable scene and its labels."""

import numpy as np

from road_aar.data.readers.frames import Size
from road_aar.simulation.projection import true_boxes
from road_aar.simulation.scene import Scene, random_palette
from road_aar.simulation.streets import PAVEMENT, Streets
from road_aar.simulation.world import World

_MIN_HEIGHT_PIXELS = 3  # An agent counts as visible only if it is at least this tall.


def scene_of(world: World, rng: np.random.Generator) -> Scene:
    """Convert a world to a scene for the flat-colour renderer, adding random buildings and colours.

    The world's traffic lights and stop signs are left out.
    """
    return Scene([], world.agents, _buildings(world.streets, rng), random_palette(rng), world.camera, world.streets)


def visible_activities(world: World, size: Size, rng: np.random.Generator) -> set[str]:
    """Return the names of the world's activities whose agents are visible in frames of the height and width `size`."""
    boxes = true_boxes(world, size[0] / size[1] / 2, rng)
    is_seen = (boxes.visible > 0.3) & (size[1] * (boxes.sides[3] - boxes.sides[1]) >= _MIN_HEIGHT_PIXELS)
    return {name for name in world.activities(is_seen) if name}


def _buildings(streets: Streets, rng: np.random.Generator) -> np.ndarray:
    """Return up to 16 random buildings, (n, 8), as rows of `Scene.buildings`.

    They stand clear of the pavements, and far enough ahead to hide no crossing.
    """
    blocks = rng.uniform((-60, 30, 8, 8, 5, 90), (60, 70, 18, 14, 16, 190), (16, 6))
    radii = np.hypot(blocks[:, 2], blocks[:, 3]) / 2
    is_clear = np.ones(len(blocks), bool)
    for arm in streets.arms:
        is_clear &= streets.along_and_across(arm, blocks[:, :2])[1] > radii + streets.half_widths[arm] + PAVEMENT
    return np.hstack([blocks[:, :5], blocks[:, 5:] + rng.uniform(-25, 25, (len(blocks), 3))])[is_clear]
