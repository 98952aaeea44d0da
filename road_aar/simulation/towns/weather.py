"""A clip's lighting and weather, and the imperfections of the camera that films it."""

from dataclasses import dataclass

import cv2
import numpy as np

from road_aar.simulation.towns.town import Town

# For each kind: the RGB of the sky and of the horizon, the ambient and the direct light, and the visibility in metres.
_KINDS = {
    "sun": ((95, 145, 215), (200, 215, 230), 0.68, 0.55, 500),
    "cloud": ((175, 180, 190), (215, 215, 218), 0.82, 0.12, 300),
    "rain": ((120, 125, 135), (165, 168, 172), 0.66, 0.05, 130),
    "fog": ((195, 197, 200), (200, 202, 204), 0.8, 0.03, 70),
    "night": ((8, 10, 22), (34, 32, 42), 0.36, 0.06, 160),
}


@dataclass(frozen=True)
class Weather:
    """The lighting, haze and camera imperfections of one clip."""

    kind: str
    sky: np.ndarray  # RGB
    haze: np.ndarray  # RGB, at the horizon
    ambient: np.ndarray  # a factor on red, green and blue
    direct: np.ndarray  # the same, for a surface that faces the sun
    sun: np.ndarray  # (3,): the unit vector toward the sun
    visibility: float  # the distance in metres over which contrast falls to about a third
    blur: float  # the standard deviation of the lens blur, in pixels
    noise: float  # the standard deviation of the sensor noise, on a scale of 0 to 255
    quality: int  # the JPEG quality of the saved frames

    def lit(self, colours: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Return the RGB colours, (..., 3), as they look under this light on surfaces with unit `normals`, (..., 3)."""
        skyward = 0.9 + 0.1 * normals[..., 2:] + 0.06 * normals[..., :1]  # This keeps faces distinct without sun.
        return colours * (self.ambient * skyward + self.direct * (normals @ self.sun).clip(0)[..., None])

    def clearness(self, distances: np.ndarray) -> np.ndarray:
        """Return the share of a colour, from 0 to 1, that reaches the camera from each distance in metres.

        The rest is replaced by haze.
        """
        return np.exp(-distances / self.visibility)

    def filmed(self, picture: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a copy of an RGB picture, (H, W, 3) uint8, with lens blur, sensor noise and any rain streaks."""
        height, width = picture.shape[:2]
        if self.kind == "rain":
            drops = rng.uniform(0, 1, (60, 1, 2)) * (width, height) + np.array([(0, 0), (0.01, 0.07)]) * height
            streaked = cv2.polylines(picture.copy(), list(drops.astype(np.int32)), False, (205, 208, 215))
            picture = cv2.addWeighted(picture, 0.75, streaked, 0.25, 0)
        grain = self.noise * rng.standard_normal((height, width, 1), np.float32)
        return (cv2.GaussianBlur(picture, (0, 0), self.blur) + grain).clip(0, 255).astype(np.uint8)


def random_weather(town: Town, rng: np.random.Generator) -> Weather:
    """Sample one clip's weather by the town's climate, with a random sun position, exposure and image quality."""
    kind = str(rng.choice(list(_KINDS), p=town.weather_odds))
    sky, haze, ambient, direct, visibility = _KINDS[kind]
    bearing, elevation = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(15, 70))
    tint = rng.uniform(0.85, 1.15) * rng.normal(1, 0.018, 3)  # the camera's exposure and white balance
    return Weather(
        kind,
        tint * sky,
        tint * haze,
        tint * ambient,
        tint * direct * (1 + np.cos(elevation) ** 4 * np.array([0.2, 0, -0.35])),  # A low sun is red.
        np.array([np.cos(bearing) * np.cos(elevation), np.sin(bearing) * np.cos(elevation), np.sin(elevation)]),
        visibility * rng.uniform(0.7, 1.4),
        blur=rng.uniform(0.25, 0.55) + 0.15 * (kind == "rain"),
        noise=rng.uniform(0.5, 2.5) * (1.6 if kind == "night" else 1),
        quality=int(rng.integers(65, 93)),
    )
