"""Drawing a scene from its camera, as frames and background masks.

The picture is RGBA, and its alpha channel is the mask: 255 on background, 0 on road, pavement and road users.
Axes: T frames, N boxes.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from road_aar.data.readers.frames import MASK_SIZE, Size
from road_aar.simulation.scene import Scene
from road_aar.simulation.streets import PAVEMENT, Streets
from road_aar.simulation.world import Camera

_SUPERSAMPLING = 2
_MAP_SCALE = 4  # pixels per metre
_SURFACES = ("grass", "pavement", "road", "paint")
_NEAR = 1.0
_DARK, _SKIN = (25, 25, 30), (235, 195, 165)
# Each agent is a stack of boxes: length, width, bottom, top, and a colour unless it is the agent's own.
_PARTS = {
    "C": [(4.0, 1.8, 0.1, 1.0, None), (2.2, 1.6, 1.0, 1.55, (45, 60, 80))],
    "K": [(2.3, 0.6, 0.0, 0.9, _DARK), (0.9, 0.8, 0.9, 1.7, None), (0.6, 0.6, 1.7, 2.1, (245, 245, 245))],
    "P": [(0.6, 0.75, 0.0, 1.75, None), (0.45, 0.45, 1.75, 2.15, _SKIN)],
}
# A box's corners as (forward, right, up), and its sides and top, wound clockwise as seen from outside.
_CORNERS = np.array([(f, r, z) for z in (0, 1) for f, r in ((0.5, 0.5), (0.5, -0.5), (-0.5, -0.5), (-0.5, 0.5))])
_FACES = np.array([(0, 4, 5, 1), (1, 5, 6, 2), (2, 6, 7, 3), (3, 7, 4, 0), (4, 7, 6, 5)])
_SHADES = np.array([0.9, 0.8, 0.7, 0.8, 1.0])


def render(scene: Scene, size: Size) -> Iterator[tuple[Image.Image, Image.Image]]:
    """An RGB frame of `size` and a grey mask for each moment of the scene."""
    height, width = (_SUPERSAMPLING * side for side in size)
    focal = width / 2 / np.tan(scene.camera.field_of_view / 2)
    horizon = round(scene.camera.horizon * height)
    reach = 64 if np.abs(scene.camera.track).max() < 20 else 160  # metres from the centre that the ground is drawn
    ground = _ground_map(scene, reach)
    corners, distances, inks = _boxes(scene)
    faces, shown = _project(corners, scene.camera, focal, (width / 2, horizon))
    for t in range(len(faces)):
        picture = Image.new("RGBA", (width, height), _ink(scene.palette["sky"], 255))
        view = _ground_view(scene.camera, t, focal, width, reach)
        grass = _ink(scene.palette["grass"], 255)
        below = ground.transform((width, height - horizon), Image.Transform.PERSPECTIVE, view, fillcolor=grass)
        picture.paste(below, (0, horizon))
        draw = ImageDraw.Draw(picture)
        order = np.argsort(-distances[t], kind="stable")
        visible = shown[t, order]
        for polygon, ink in zip(faces[t, order][visible].tolist(), inks[order][visible].tolist(), strict=True):
            draw.polygon(polygon, fill=tuple(ink))
        mask = picture.getchannel("A").resize(MASK_SIZE[::-1], Image.Resampling.NEAREST)
        yield picture.convert("RGB").reduce(_SUPERSAMPLING), mask


def agent_boxes(scene: Scene, size: Size) -> np.ndarray:
    """Left, top, right and bottom of each of `scene.agents`, (T, agents, 4). One that does not show has no width."""
    height, width = size
    focal = width / 2 / np.tan(scene.camera.field_of_view / 2)
    faces, shown = _project(_boxes(scene)[0], scene.camera, focal, (width / 2, scene.camera.horizon * height))
    points = faces.reshape(*faces.shape[:2], -1, 2)
    firsts = len(scene.buildings) + np.cumsum([0, *(len(_PARTS[agent.kind]) for agent in scene.agents)])[:-1]
    corners = [np.minimum.reduceat(points.min(2), firsts, 1), np.maximum.reduceat(points.max(2), firsts, 1)]
    return np.concatenate(corners, 2).clip(0, (width, height) * 2) * shown.any(2)[:, firsts, None]


def _ink(colour: np.ndarray, background: int) -> tuple[int, ...]:
    return (*np.clip(colour, 0, 255).astype(int).tolist(), background)


def _ground_map(scene: Scene, reach: int) -> Image.Image:
    """The streets from above, in the scene's colours."""
    ground = Image.fromarray(_surfaces(scene.streets, reach)).copy()
    ground.putpalette(
        [each for name in _SURFACES for each in _ink(scene.palette[name], 255 * (name == "grass"))], "RGBA"
    )
    return ground.convert("RGBA")


@lru_cache(maxsize=1)
def _surfaces(streets: Streets, reach: int) -> np.ndarray:
    """For each pixel of the map, its place in `_SURFACES`."""
    axis = (np.arange(2 * reach * _MAP_SCALE) + 0.5) / _MAP_SCALE - reach
    points = np.stack(np.meshgrid(axis, axis), -1)
    surfaces = np.zeros(points.shape[:2], np.uint8)
    for arm in streets.arms:
        (along, across), edge, mouth = (
            streets.along_and_across(arm, points),
            streets.half_widths[arm],
            streets.mouths[arm],
        )
        is_stripe = (abs(along - mouth) < 1) & ((across + 0.5) % 1.75 < 1) & (across < edge - 0.5) & streets.is_junction
        is_line = (across < 0.25) & (along > (mouth + 2.3) * streets.is_junction)
        surface = (along > -edge) * (
            (across < edge + PAVEMENT).astype(np.uint8) + (across < edge) + (is_stripe | is_line)
        )
        np.maximum(surfaces, surface, out=surfaces)
    return surfaces


def _ground_view(camera: Camera, t: int, focal: float, width: int, reach: int) -> list[float]:
    """The homography from a pixel below the horizon to the ground map, in Pillow's form."""
    sin, cos = np.sin(camera.yaw[t]), np.cos(camera.yaw[t])
    # Rows are (right, ahead, 1) on the ground, up to scale. The small offset keeps the horizon finite.
    rays = np.array([[camera.height, 0, -camera.height * width / 2], [0, 0, camera.height * focal], [0, 1, 1e-3]])
    x, y = camera.track[t] + reach
    matrix = np.diag([_MAP_SCALE, _MAP_SCALE, 1]) @ np.array([[cos, sin, x], [-sin, cos, y], [0, 0, 1]]) @ rays
    return (matrix / matrix[2, 2]).ravel()[:8].tolist()


def _boxes(scene: Scene) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Corners (T, N, 8, 3), distances from the camera (T, N), and the RGBA of each face (N, 5, 4)."""
    still = np.ones_like(scene.camera.track)
    boxes: list[tuple[np.ndarray, np.ndarray, tuple[float, ...], tuple[float, ...]]] = [
        (still * (x, y), still * (0, 1), (depth, width, 0, height), (*colour, 255))
        for x, y, width, depth, height, *colour in scene.buildings
    ]
    for agent in scene.agents:
        for *extent, colour in _PARTS[agent.kind]:
            scaled = tuple(agent.scale * np.array(extent))
            boxes.append((agent.track, agent.heading, scaled, (*(colour or agent.colour), 0)))
    boxes = boxes or [(-1000 * still, still, (0, 0, 0, 0), (0, 0, 0, 0))]  # an empty street: one box, out of sight
    tracks, headings = (np.stack([box[part] for box in boxes], 1)[:, :, None] for part in (0, 1))
    length, width, bottom, top = np.array([box[2] for box in boxes]).T[..., None]
    forward, right, up = _CORNERS.T
    rights = headings[..., ::-1] * (1, -1)
    plan = tracks + headings * (length * forward)[..., None] + rights * (width * right)[..., None]
    heights = np.broadcast_to(bottom + (top - bottom) * up, plan.shape[:-1])
    inks = np.array([box[3] for box in boxes], dtype=float)[:, None].repeat(len(_FACES), 1)
    inks[..., :3] *= _SHADES[:, None]
    distances = np.linalg.norm(tracks[:, :, 0] - scene.camera.track[:, None], axis=-1)
    return np.concatenate([plan, heights[..., None]], -1), distances, np.clip(inks, 0, 255).astype(int)


def _project(
    corners: np.ndarray, camera: Camera, focal: float, centre: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Each face as a polygon on the picture, (T, N, 5, 8), and whether it shows, (T, N, 5)."""
    sin, cos = np.sin(camera.yaw)[:, None, None], np.cos(camera.yaw)[:, None, None]
    x, y = np.moveaxis(corners[..., :2] - camera.track[:, None, None], -1, 0)
    ahead = x * sin + y * cos
    depth = np.maximum(ahead, _NEAR)
    u = (centre[0] + focal * (x * cos - y * sin) / depth)[..., _FACES]
    v = (centre[1] + focal * (camera.height - corners[..., 2]) / depth)[..., _FACES]
    facing = (u * np.roll(v, -1, -1) - v * np.roll(u, -1, -1)).sum(-1) > 0
    shown = facing & (ahead.max(-1, keepdims=True) > _NEAR)
    return np.stack([u, v], -1).reshape(*u.shape[:3], 8), shown
