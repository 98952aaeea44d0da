"""Rendering of a world in a town, as textured frames and background masks.

The picture is RGBA, and its alpha channel is the mask: 255 on background, 0 on road, pavement and road users.
Objects are painted from far to near. Axes: N 3D boxes, each with five faces. World coordinates are in metres, with z
upward.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image

from road_aar.data.readers.frames import MASK_SIZE, Size
from road_aar.simulation.towns import scenery
from road_aar.simulation.towns.solids import FACES, road_user
from road_aar.simulation.towns.town import TILE, Town, noise
from road_aar.simulation.towns.view import View, fill
from road_aar.simulation.towns.weather import Weather
from road_aar.simulation.world import World

_SUPERSAMPLING = 2
_FACADE_METRES, _GROUND_METRES = 6.4, 14.0  # the length that one tile of each texture covers
_UP = np.array([0.0, 0.0, 1.0])
_MIN_FACE_PIXELS = 0.6  # A face that spans less is not painted.


def render_town(
    world: World, town: Town, weather: Weather, size: Size, rng: np.random.Generator
) -> Iterator[tuple[Image.Image, Image.Image]]:
    """Render the world in a town and weather, and yield an RGB image and a greyscale background mask for each frame.

    The image has the height and width `size`, and the mask has `MASK_SIZE`.
    """
    height, width = (_SUPERSAMPLING * side for side in size)
    objects, ground = _Objects(world, town, weather, rng), scenery.surfaces(world.streets, town)
    clouds = cv2.resize(noise(rng, (16, 128), 1.6), (4 * width, height), interpolation=cv2.INTER_CUBIC)
    for frame, pitch in enumerate(rng.normal(0, 0.002, len(world.times))):
        view = View(world.camera, frame, (height, width), pitch)
        corners = objects.corners(frame)
        picture = np.empty((height, width, 4), np.uint8)
        first_row = int(np.clip(np.ceil(view.horizon), 1, height - 1))
        _paint_ground(picture, first_row, view, ground, objects.shadows(corners), town, weather)
        _paint_sky(picture[:first_row], clouds, round(world.camera.yaw[frame] * view.focal), weather)
        objects.paint(picture, view, corners)
        mask = cv2.resize(picture, MASK_SIZE[::-1], interpolation=cv2.INTER_NEAREST)[..., 3]
        small = cv2.cvtColor(cv2.resize(picture, size[::-1], interpolation=cv2.INTER_AREA), cv2.COLOR_RGBA2RGB)
        yield Image.fromarray(weather.filmed(small, rng)), Image.fromarray(mask)


class _Objects:
    """The 3D boxes of all buildings, street furniture and road users in a clip, in that order.

    `owners`, (N,), gives the index of the object that each box belongs to.
    """

    def __init__(self, world: World, town: Town, weather: Weather, rng: np.random.Generator) -> None:
        self.weather, self.buildings = weather, scenery.buildings(world.streets, town, rng)
        still = [*(each.solids for each in self.buildings), *scenery.street_furniture(world, town, rng)]
        moving = [road_user(agent, town, rng) for agent in world.agents]
        self._still = np.concatenate([np.zeros((0, 8, 3)), *(each.corners[0] for each in still)])
        self._moving = np.concatenate([np.zeros((len(world.times), 0, 8, 3)), *(each.corners for each in moving)], 1)
        solids = [*still, *moving]
        self.owners = np.repeat(np.arange(len(solids)), [len(each.colours) for each in solids])
        self.colours = np.concatenate([np.zeros((0, 3)), *(each.colours for each in solids)])
        self.glows = np.concatenate([np.zeros(0, bool), *(each.glows for each in solids)])
        self.alphas = 255.0 * (self.owners < len(still))

    def corners(self, frame: int) -> np.ndarray:
        """Return the world coordinates of all boxes' corners in one frame: (N, 8, 3)."""
        return np.concatenate([self._still, self._moving[frame]])

    def shadows(self, corners: np.ndarray) -> np.ndarray:
        """Return the shadows that the larger boxes cast, as quadrilaterals on the ground: (n, 4, 3).

        In sunshine, each face is projected along the sun's rays. Otherwise each box's top is projected straight
        down.
        """
        sun = self.weather.sun if self.weather.kind == "sun" else _UP
        large = corners[np.abs(corners[:, 6] - corners[:, 0]).prod(1) > 0.05]
        return (large - large[..., 2:] * sun / sun[2])[:, FACES if sun is not _UP else FACES[4:]].reshape(-1, 4, 3)

    def paint(self, picture: np.ndarray, view: View, corners: np.ndarray) -> None:
        """Paint the boxes' visible faces onto the RGBA `picture` in place, from far to near, with lighting and haze."""
        # All boxes of an object share its mean distance, so a stable sort keeps them in their painting order.
        to_boxes = np.linalg.norm(corners[:, :4, :2].mean(1) - view.position[:2], axis=1)
        distances = (np.bincount(self.owners, to_boxes) / np.bincount(self.owners))[self.owners]
        order = np.argsort(-distances, kind="stable")
        quads, boxes = corners[order][:, FACES].reshape(-1, 4, 3), order.repeat(len(FACES))
        normals = np.cross(quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1])
        areas = np.linalg.norm(normals, axis=1)
        is_facing = (normals * (view.position - quads[:, 0])).sum(1) > 0
        is_large = np.sqrt(areas / 2) * view.focal > _MIN_FACE_PIXELS * distances[boxes]
        faces = np.flatnonzero(is_facing & is_large & ~self._is_lamp_on_far_side(corners, view)[boxes])
        shown, outlines = view.outlines(quads[faces])
        faces = faces[shown]
        boxes, normals = boxes[faces], normals[faces] / areas[faces, None]
        light = np.where(self.glows[boxes, None], 1, self.weather.lit(np.ones(3), normals))
        clearness = self.weather.clearness(distances[boxes])[:, None]
        gains, haze = light * clearness, self.weather.haze * (1 - clearness)
        colours = np.column_stack([self.colours[boxes] * gains + haze, self.alphas[boxes]]).tolist()
        for number, (box, outline, colour) in enumerate(zip(boxes.tolist(), outlines, colours, strict=True)):
            if box < len(self.buildings):
                tone = np.column_stack([np.diag(gains[number]), haze[number]])
                _paint_wall(
                    picture, view, quads[faces[number]], outline, cv2.transform(self.buildings[box].facade, tone)
                )
            else:
                fill(picture, outline, colour)

    def _is_lamp_on_far_side(self, corners: np.ndarray, view: View) -> np.ndarray:
        """Return a mask, (N,), of the boxes that are lamps on the side of a vehicle that faces away from the camera.

        Lamps are painted after the vehicle's body, so these must be skipped or they would show through it.
        """
        centres = corners[..., :2].mean(1)
        middles = (
            np.column_stack([np.bincount(self.owners, each) for each in centres.T]) / np.bincount(self.owners)[:, None]
        )
        outward = centres - middles[self.owners]
        return self.glows & (self.alphas == 0) & ((outward * (view.position[:2] - centres)).sum(1) < 0)


def _paint_wall(picture: np.ndarray, view: View, quad: np.ndarray, outline: np.ndarray, facade: np.ndarray) -> None:
    """Paint one wall of a building onto `picture` in place, tiled in perspective with the `facade` texture.

    `quad`, (4, 3), is the wall in the world, and `outline` is its projection from `View.outlines`.
    """
    if not (window := view.window_of(outline)):
        return
    # A distant wall takes a smaller texture, or its windows would flicker.
    pixels = _FACADE_METRES * view.focal / np.linalg.norm(quad.mean(0) - view.position)
    side = int(np.clip(2 ** np.ceil(np.log2(pixels)), 8, TILE))
    texture = cv2.cvtColor(cv2.resize(facade, (side, side), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2RGBA)
    along = (quad[1] - quad[0]) / np.linalg.norm(quad[1] - quad[0])
    wall = view.textured(texture, quad[0], np.array([along, _UP]) * _FACADE_METRES / side, window)
    inside = np.zeros(picture.shape[:2], np.uint8)
    fill(inside, outline, [1])
    cv2.copyTo(wall, inside[window], picture[window])


def _paint_ground(
    picture: np.ndarray,
    first_row: int,
    view: View,
    layers: list[tuple[np.ndarray, np.ndarray]],
    shadows: np.ndarray,
    town: Town,
    weather: Weather,
) -> None:
    """Paint the ground onto `picture` in place: the verge, the road `layers`, shadows, surface grain and haze.

    `first_row` is the first row below the horizon. The rows above it are overwritten too, so paint the sky
    afterwards.
    """
    below = slice(first_row, view.height), slice(0, view.width)
    cv2.rectangle(
        picture, (0, 0), (view.width, view.height), [*weather.lit(town.colours["verge"], _UP), 255], cv2.FILLED
    )
    for rectangles, colour in layers:
        lit_colour = [*weather.lit(colour, _UP), 0]
        for outline in view.outlines(rectangles)[1]:
            fill(picture, outline, lit_colour)
    shade = np.full(picture.shape[:2], 255, np.uint8)
    for outline in view.outlines(shadows)[1]:
        fill(shade, outline, [165])
    grain = view.textured(town.ground, np.zeros(3), np.eye(3)[:2] * _GROUND_METRES / TILE, below)
    distances = view.focal * view.position[2] / np.abs(np.arange(first_row, view.height) + 0.5 - view.horizon).clip(0.1)
    clearness = weather.clearness(distances)[:, None].astype(np.float32)
    # Far away the grain is finer than a pixel, so it fades. A wet road mirrors the haze.
    sharpness = np.exp(-distances / 25)[:, None].astype(np.float32)
    clearness *= 0.8 if weather.kind == "rain" else 1
    gain = (1 + (grain / np.float32(128) - 1) * sharpness) * shade[below] * (clearness / 255)
    for channel, haze in enumerate(weather.haze.tolist()):
        plane = picture[first_row:, :, channel]
        plane[:] = np.minimum(plane * gain + haze * (1 - clearness), 255)


def _paint_sky(sky: np.ndarray, clouds: np.ndarray, turn: int, weather: Weather) -> None:
    """Fill the RGBA rows `sky` in place with clouds and a gradient from the sky's colour to the haze at the horizon.

    `turn` is how many pixels the camera has turned to the right, and scrolls the clouds.
    """
    rows, width = sky.shape[:2]
    height = np.linspace(1, 0, rows, dtype=np.float32)[:, None] ** 0.6
    blueness = height * (0.8 - 0.45 * clouds[:rows].take(np.arange(turn, turn + width), 1, mode="wrap")).clip(0, 1)
    for channel, (high, low) in enumerate(zip(weather.sky.tolist(), weather.haze.tolist(), strict=True)):
        sky[..., channel] = np.minimum(low + (high - low) * blueness, 255)
    sky[..., 3] = 255
