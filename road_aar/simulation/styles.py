"""The three styles of synthetic clip. Each derives a clip's labels and frames from only its id and the seed."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from road_aar.data.readers.frames import Size
from road_aar.labels.atomic_activities import ACTIVITIES, CLASSES, EGO_ACTIONS
from road_aar.simulation.render import render
from road_aar.simulation.scene import Scene, make_scene
from road_aar.simulation.street_scenes import scene_of, visible_activities
from road_aar.simulation.traffic import Ranges, random_world
from road_aar.simulation.world import World

if TYPE_CHECKING:
    from road_aar.simulation.towns.town import Town

Label = dict[str, Any]  # an entry of a label file
_FIRST_NUMBER_LIMIT = 2000  # As in TACO, a clip's frame numbers start at an arbitrary number.


class Drawing(NamedTuple):
    """A clip's lazily rendered frames and masks, with the settings for saving them as files."""

    pictures: Iterator[tuple[Image.Image, Image.Image]]  # each frame, with its mask
    first_number: int  # the number in the first frame's file name
    jpeg_options: dict[str, Any]


@dataclass(frozen=True)
class Crossroads:
    """The simplest clip style: one flat-coloured crossroads, seen from above a car's roof, that acts out any labels.

    It is also the base class of the other styles.
    """

    frames: int
    size: Size
    seed: int

    def label(self, clip_id: str) -> Label:
        """Return a random label-file entry for the clip, determined by its id and the seed."""
        return random_label(clip_id, self.seed)

    def draw(self, clip_id: str, label: Label) -> Drawing:
        """Return the clip's frames and masks, which show `label` and are rendered as they are iterated."""
        rng = _generator(clip_id, self.seed, "scene")
        pictures = render(self._scene(clip_id, label, rng), self.size)
        return Drawing(pictures, int(rng.integers(_FIRST_NUMBER_LIMIT)), {"quality": 92, "subsampling": 0})

    def _scene(self, clip_id: str, label: Label, rng: np.random.Generator) -> Scene:
        """Build a crossroads scene that acts out the activities and the ego action in `label`."""
        activities = [activity for activity, present in zip(ACTIVITIES, label["agents"], strict=True) if present]
        return make_scene(activities, label["ego"], self.frames, rng)


class PlainStreets(Crossroads):
    """A clip style with random junctions and traffic, seen from a dashcam and rendered in flat colours.

    The labels are derived from what is visible in the simulated world, so they cannot be chosen.
    """

    def label(self, clip_id: str) -> Label:
        """Simulate the clip's world, and return a label-file entry with its visible activities and its ego action."""
        world = self._world(clip_id)
        shown = visible_activities(world, self.size, _generator(clip_id, self.seed, "label"))
        return {"agents": [int(name in shown) for name in CLASSES], "ego": world.ego_action}

    def _scene(self, clip_id: str, label: Label, rng: np.random.Generator) -> Scene:
        """Build the scene of the clip's simulated world. `label` is unused, because it is derived from that world."""
        return scene_of(self._world(clip_id), rng)

    def _world(self, clip_id: str) -> World:
        """Simulate the clip's world. The same id and seed always give the same world."""
        return random_world(_generator(clip_id, self.seed, "world"), self.frames, self._ranges(clip_id))

    def _ranges(self, clip_id: str) -> Ranges:
        """Return the ranges from which the clip's world is sampled. This style uses the defaults for every clip."""
        return Ranges()


class Towns(PlainStreets):
    """A clip style that renders the random worlds of `PlainStreets` with textures, lighting and weather.

    A clip's id begins with its town, as in `town_3/`.
    """

    def draw(self, clip_id: str, label: Label) -> Drawing:
        """Return the clip's frames and masks, lazily rendered in its town under random weather. `label` is unused."""
        # These import OpenCV, which other commands should not have to load at start-up.
        from road_aar.simulation.towns.render import render_town
        from road_aar.simulation.towns.weather import random_weather

        rng, town = _generator(clip_id, self.seed, "scene"), self._town(clip_id)
        weather, first_number = random_weather(town, rng), int(rng.integers(_FIRST_NUMBER_LIMIT))
        pictures = render_town(self._world(clip_id), town, weather, self.size, rng)
        return Drawing(pictures, first_number, {"quality": weather.quality})

    def _ranges(self, clip_id: str) -> Ranges:
        """Return the ranges from which the clip's world is sampled, which are those of its town."""
        return self._town(clip_id).ranges

    def _town(self, clip_id: str) -> Town:
        """Return the town that the first part of the clip's id names."""
        from road_aar.simulation.towns.town import make_town

        return make_town(self.seed, int(clip_id.partition("/")[0].removeprefix("town_")))


def random_label(clip_id: str, seed: int) -> Label:
    """Return a label-file entry with random activities and a random ego action, determined by the id and the seed.

    As in TACO, a clip has 2.7 activities on average, and groups are half as common as single agents.
    """
    rng = _generator(clip_id, seed, "label")
    odds = np.array([1 if activity.agent_type.endswith("+") else 2 for activity in ACTIVITIES])
    chosen = rng.choice(len(odds), min(11, 1 + rng.poisson(1.7)), replace=False, p=odds / odds.sum())
    return {
        "agents": np.bincount(chosen, minlength=len(odds)).tolist(),
        "ego": int(rng.integers(len(EGO_ACTIONS))),
    }


def _generator(clip_id: str, seed: int, purpose: str) -> np.random.Generator:
    """Return a new random generator that is seeded by the clip's id, the seed and a name for what it is used for."""
    return np.random.default_rng([seed, zlib.crc32(clip_id.encode()), zlib.crc32(purpose.encode())])
