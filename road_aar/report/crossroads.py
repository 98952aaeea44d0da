"""Drawing the crossroads from above, with an arrow for each activity's route."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from road_aar.labels.atomic_activities import ACTIVITIES, COLUMN, CORNERS, PLACES, ROADS
from road_aar.simulation.streets import right_of

Colour = tuple[int, int, int]
# These are Okabe and Ito's colours, which colour-blind people can tell apart, and two more.
COLOURS: list[Colour] = [
    (230, 159, 0),
    (86, 180, 233),
    (0, 200, 140),
    (240, 228, 66),
    (0, 114, 255),
    (235, 70, 20),
    (224, 121, 187),
    (255, 255, 255),
]
_ROAD_HALF_WIDTH, _LANE_OFFSET, _SUPERSAMPLING = 0.4, 0.2, 3


def draw_crossroads(arrows: Iterable[tuple[str, Colour]], side: int) -> Image.Image:
    """Return a top-down picture of the crossroads, `side` pixels square, with an arrow for each activity.

    `arrows` holds pairs of a class name and a colour. A custom class has no route, so it is not drawn.
    """
    full = side * _SUPERSAMPLING
    picture = Image.new("RGB", (full, full), (225, 228, 222))
    draw = ImageDraw.Draw(picture)

    def to_pixels(points: object) -> list[float]:
        """Convert map points, from -1 to 1 with y upward, to a flat list of pixel coordinates."""
        return ((np.array(points) * (1, -1) + 1) * full / 2).ravel().tolist()

    for corners in (((-1, _ROAD_HALF_WIDTH), (1, -_ROAD_HALF_WIDTH)), ((-_ROAD_HALF_WIDTH, 1), (_ROAD_HALF_WIDTH, -1))):
        draw.rectangle(to_pixels(corners), fill=(62, 66, 74))
    for name, place in PLACES.items():
        x, y = to_pixels(np.array(place) * (0.9 if name in ROADS else 0.8))
        ink = (220, 220, 220) if name in ROADS else (90, 90, 90)
        draw.text((x, y), "ego" if name == "Z1" else name, ink, ImageFont.load_default(full / 13), "mm")
    for name, colour in ((name, colour) for name, colour in arrows if name in COLUMN):
        path = _route(name)
        ahead = (path[-1] - path[-2]) / np.linalg.norm(path[-1] - path[-2])
        across = 0.055 * right_of(ahead)
        draw.line(to_pixels(path), colour, max(1, full // 55), "curve")
        draw.polygon(to_pixels([path[-1] + 0.12 * ahead, path[-1] + across, path[-1] - across]), colour)
    return picture.reduce(_SUPERSAMPLING)


def _route(name: str) -> np.ndarray:
    """Return the points, (N, 2), of an activity's arrow, in map coordinates from -1 to 1.

    A pedestrian's route is a straight line between corners, and a vehicle's is a Bézier curve between roads.
    """
    origin, destination, _ = ACTIVITIES[COLUMN[name]]
    start, end = np.array(PLACES[origin]), np.array(PLACES[destination])
    if origin in CORNERS:
        ahead = (end - start) / 2
        return 0.58 * np.array([start + 0.25 * ahead, end - 0.4 * ahead]) + 0.065 * right_of(ahead)
    # Routes that share a lane lie side by side in it: left turns are nearest to the centre line.
    lane = _LANE_OFFSET + 0.11 * (right_of(-start) @ end)
    enter, leave = 0.78 * start + lane * right_of(-start), 0.68 * end + lane * right_of(end)
    bend = enter + start * ((leave - enter) @ start) * (0.5 if start @ end else 1)
    u = np.linspace(0, 1, 24)[:, None]
    return (1 - u) ** 3 * enter + 3 * u * (1 - u) * bend + u**3 * leave
