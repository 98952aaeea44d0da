"""A flat-colour renderer that turns a scene into frames and background masks.

The picture is RGBA, and its alpha channel is the mask: 255 on background, 0 on road, pavement and road users.
Axes: T frames, N 3D boxes.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from road_aar.data.readers.frames import MASK_SIZE, Size
from road_aar.simulation.scene import Scene
from road_aar.simulation.streets import PAVEMENT, Streets
from road_aar.simulation.world import Camera

_SUPERSAMPLING = 2
_MAP_SCALE = 4  # pixels per metre
_SURFACES = ("grass", "pavement", "road", "paint")
_NEAR = 1.0  # the near plane's distance in metres
_DARK, _SKIN = (25, 25, 30), (235, 195, 165)
# Each agent is a stack of boxes: length, width, bottom and top in metres, and RGB or None for the agent's colour.
_PARTS = {
    "C": [(4.0, 1.8, 0.1, 1.0, None), (2.2, 1.6, 1.0, 1.55, (45, 60, 80))],
    "K": [(2.3, 0.6, 0.0, 0.9, _DARK), (0.9, 0.8, 0.9, 1.7, None), (0.6, 0.6, 1.7, 2.1, (245, 245, 245))],
    "P": [(0.6, 0.75, 0.0, 1.75, None), (0.45, 0.45, 1.75, 2.15, _SKIN)],
}
# A box's corners as (forward, right, up), and its sides and top, wound clockwise as seen from outside.
_CORNERS = np.array([(f, r, z) for z in (0, 1) for f, r in ((0.5, 0.5), (0.5, -0.5), (-0.5, -0.5), (-0.5, 0.5))])
_FACES = np.array([(0, 4, 5, 1), (1, 5, 6, 2), (2, 6, 7, 3), (3, 7, 4, 0), (4, 7, 6, 5)])
_SHADES = np.array([0.9, 0.8, 0.7, 0.8, 1.0])  # the brightness of each face


class _Box(NamedTuple):
    """An upright 3D box that is a building or one part of an agent."""

    track: np.ndarray  # (T, 2)
    heading: np.ndarray  # (T, 2)
    extent: tuple[float, ...]  # length, width, bottom and top, in metres
    rgba: tuple[float, ...]


def render(scene: Scene, size: Size) -> Iterator[tuple[Image.Image, Image.Image]]:
    """Render the scene, and yield an RGB image and a greyscale background mask for each frame.

    The image has the height and width `size`, and the mask has `MASK_SIZE`.
    """
    height, width = (_SUPERSAMPLING * side for side in size)
    focal = scene.camera.focal_length(width)
    horizon = round(scene.camera.horizon * height)
    reach = 64 if np.abs(scene.camera.track).max() < 20 else 160  # half the ground map's side, in metres
    ground = _ground_map(scene, reach)
    corners, distances, colours = _boxes(scene)
    faces, shown = _project(corners, scene.camera, focal, (width / 2, horizon))
    for t in range(len(faces)):
        picture = Image.new("RGBA", (width, height), _rgba(scene.palette["sky"], 255))
        view = _ground_homography(scene.camera, t, focal, width, reach)
        grass = _rgba(scene.palette["grass"], 255)
        below = ground.transform((width, height - horizon), Image.Transform.PERSPECTIVE, view, fillcolor=grass)
        picture.paste(below, (0, horizon))
        draw = ImageDraw.Draw(picture)
        order = np.argsort(-distances[t], kind="stable")
        visible = shown[t, order]
        for polygon, colour in zip(faces[t, order][visible].tolist(), colours[order][visible].tolist(), strict=True):
            draw.polygon(polygon, fill=tuple(colour))
        mask = picture.getchannel("A").resize(MASK_SIZE[::-1], Image.Resampling.NEAREST)
        yield picture.convert("RGB").reduce(_SUPERSAMPLING), mask


def agent_boxes(scene: Scene, size: Size) -> np.ndarray:
    """Return the bounding box of each of `scene.agents` in each frame, (T, agents, 4), ignoring occlusion.

    A box is left, top, right and bottom in pixels, for frames of `size`. An agent out of view has a box of zero
    area.
    """
    height, width = size
    focal = scene.camera.focal_length(width)
    faces, shown = _project(_boxes(scene)[0], scene.camera, focal, (width / 2, scene.camera.horizon * height))
    points = faces.reshape(*faces.shape[:2], -1, 2)
    first_boxes = len(scene.buildings) + np.cumsum([0, *(len(_PARTS[agent.kind]) for agent in scene.agents)])[:-1]
    corners = [np.minimum.reduceat(points.min(2), first_boxes, 1), np.maximum.reduceat(points.max(2), first_boxes, 1)]
    return np.concatenate(corners, 2).clip(0, (width, height) * 2) * shown.any(2)[:, first_boxes, None]


def _rgba(colour: np.ndarray, alpha: int) -> tuple[int, ...]:
    """Return an RGB colour, clipped to 0 to 255, with `alpha` appended, as a tuple of integers for Pillow."""
    return (*np.clip(colour, 0, 255).astype(int).tolist(), alpha)


def _ground_map(scene: Scene, reach: int) -> Image.Image:
    """Render the streets from above as an RGBA image that extends `reach` metres to each side of the junction."""
    ground = Image.fromarray(_surface_map(scene.streets, reach)).copy()
    ground.putpalette(
        [each for name in _SURFACES for each in _rgba(scene.palette[name], 255 * (name == "grass"))], "RGBA"
    )
    return ground.convert("RGBA")


@lru_cache(maxsize=1)
def _surface_map(streets: Streets, reach: int) -> np.ndarray:
    """Return a top-down map of the streets in which each pixel is an index into `_SURFACES`.

    The map is square, and extends `reach` metres to each side of the junction. Its columns follow x and its rows y.
    """
    axis = (np.arange(2 * reach * _MAP_SCALE) + 0.5) / _MAP_SCALE - reach
    points = np.stack(np.meshgrid(axis, axis), -1)
    surfaces = np.zeros(points.shape[:2], np.uint8)
    for arm in streets.arms:
        (along, across), edge, crosswalk = (
            streets.along_and_across(arm, points),
            streets.half_widths[arm],
            streets.crosswalk_distances[arm],
        )
        is_stripe = (
            (abs(along - crosswalk) < 1) & ((across + 0.5) % 1.75 < 1) & (across < edge - 0.5) & streets.is_junction
        )
        is_line = (across < 0.25) & (along > (crosswalk + 2.3) * streets.is_junction)
        surface = (along > -edge) * (
            (across < edge + PAVEMENT).astype(np.uint8) + (across < edge) + (is_stripe | is_line)
        )
        np.maximum(surfaces, surface, out=surfaces)
    return surfaces


def _ground_homography(camera: Camera, t: int, focal: float, width: int, reach: int) -> list[float]:
    """Return the homography that maps a pixel below the horizon in frame `t` to a pixel of the ground map.

    It is given as the eight coefficients of Pillow's perspective transform. `focal` and `width` are in pixels.
    """
    # Rows are (right, ahead, 1) on the ground, up to scale. The small offset keeps the horizon finite.
    rays = np.array([[camera.height, 0, -camera.height * width / 2], [0, 0, camera.height * focal], [0, 1, 1e-3]])
    to_world = np.vstack([np.column_stack([*camera.axes(t), camera.track[t] + reach]), [0, 0, 1]])
    matrix = np.diag([_MAP_SCALE, _MAP_SCALE, 1]) @ to_world @ rays
    return (matrix / matrix[2, 2]).ravel()[:8].tolist()


def _boxes(scene: Scene) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the geometry and colours of the scene's 3D boxes: the buildings first, and then the agents' parts.

    The arrays are the corners in metres, (T, N, 8, 3), the distances from the camera, (T, N), and each face's RGBA,
    (N, 5, 4).
    """
    still = np.ones_like(scene.camera.track)
    boxes = [
        _Box(still * (x, y), still * (0, 1), (depth, width, 0, height), (*colour, 255))
        for x, y, width, depth, height, *colour in scene.buildings
    ]
    for agent in scene.agents:
        for *extent, colour in _PARTS[agent.kind]:
            scaled = tuple(agent.scale * np.array(extent))
            boxes.append(_Box(agent.track, agent.heading, scaled, (*(colour or agent.colour), 0)))
    if not boxes:  # The arrays must not be empty, so an empty street gets one box out of sight.
        boxes.append(_Box(-1000 * still, still, (0, 0, 0, 0), (0, 0, 0, 0)))
    tracks = np.stack([box.track for box in boxes], 1)[:, :, None]
    headings = np.stack([box.heading for box in boxes], 1)[:, :, None]
    length, width, bottom, top = np.array([box.extent for box in boxes]).T[..., None]
    forward, right, up = _CORNERS.T
    rights = headings[..., ::-1] * (1, -1)
    plan = tracks + headings * (length * forward)[..., None] + rights * (width * right)[..., None]
    heights = np.broadcast_to(bottom + (top - bottom) * up, plan.shape[:-1])
    colours = np.array([box.rgba for box in boxes], dtype=float)[:, None].repeat(len(_FACES), 1)
    colours[..., :3] *= _SHADES[:, None]
    distances = np.linalg.norm(tracks[:, :, 0] - scene.camera.track[:, None], axis=-1)
    return np.concatenate([plan, heights[..., None]], -1), distances, np.clip(colours, 0, 255).astype(int)


def _project(
    corners: np.ndarray, camera: Camera, focal: float, centre: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Project the boxes' corners, (T, N, 8, 3), into the image, and return each face's polygon and visibility.

    A polygon is x and y of four corners in pixels, (T, N, 5, 8). The mask, (T, N, 5), is false for a face that
    points away or whose box is behind the camera. `focal` and `centre`, the principal point, are in pixels.
    """
    right, ahead = camera.right_and_ahead(corners[..., :2])
    depth = np.maximum(ahead, _NEAR)
    u = (centre[0] + focal * right / depth)[..., _FACES]
    v = (centre[1] + focal * (camera.height - corners[..., 2]) / depth)[..., _FACES]
    facing = (u * np.roll(v, -1, -1) - v * np.roll(u, -1, -1)).sum(-1) > 0
    shown = facing & (ahead.max(-1, keepdims=True) > _NEAR)
    return np.stack([u, v], -1).reshape(*u.shape[:3], 8), shown
