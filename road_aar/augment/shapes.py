"""ShapeAug's simulator (Bendig et al., https://arxiv.org/abs/2401.02274): shapes that move, leave and are replaced.

The paths are sampled on the CPU, since each is only a few numbers, and are rasterised on the device. Every shape is
convex, so it covers one contiguous span of each pixel row. A "life" is one shape's passage through the frame. When
it ends, a new random shape takes its place.

Axes: B samples, T times, N simultaneous shapes, L successive lives, V polygon corners, (H, W) pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from road_aar.runtime.devices import upload

MOST_SHAPES = 5
_CORNERS = 6
_SPIN = 0.3  # a polygon rotates by at most this many radians per step


@dataclass(frozen=True)
class ShapeSettings:
    """The settings of the shape simulator. Lengths are in pixels, and speeds in pixels per step.

    Args:
        largest: the upper limit of a shape's width and height. `smallest` is the lower limit.
        polygons: use rotating polygons on curved paths, as in ShapeAug++, instead of circles, rectangles and ellipses.
        speed: the minimum and maximum speed. The default is from 1 to a tenth of the frame's longer side.
    """

    largest: float = 30
    smallest: float = 3
    polygons: bool = False
    speed: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        """Raise `ValueError` unless the size range and the speed range are positive and in ascending order."""
        if not 0 < self.smallest <= self.largest or (self.speed and not 0 < self.speed[0] <= self.speed[1]):
            raise ValueError(f"Sizes and speeds must be above 0, with the minimum no larger than the maximum: {self}")


class Poses(NamedTuple):
    """The position and appearance of every shape at every time. Each array has the shape (B, T, N, ...)."""

    centre: np.ndarray  # x, y
    radii: np.ndarray  # half the width and height; 0 for a shape that a sample does not have
    is_box: np.ndarray
    colour: np.ndarray  # RGB
    corners: np.ndarray | None  # (V, 2): a polygon's corners relative to its centre; None unless shapes are polygons


def simulate(
    shapes: ShapeSettings, samples: int, frame_size: tuple[float, float], times: np.ndarray, rng: np.random.Generator
) -> Poses:
    """Simulate one to five moving shapes for each of `samples` samples, and return their poses at `times`.

    `frame_size` is (height, width), and `times`, (T,), is measured in steps. The same state of `rng` gives the same
    paths, whichever times are asked for.
    """
    batch_shape, extent = (samples, MOST_SHAPES), np.array(frame_size[::-1], float)
    slowest, fastest = shapes.speed or (1, max(1, extent.max() / 10))
    present = np.arange(MOST_SHAPES) <= rng.integers(MOST_SHAPES, size=(samples, 1))
    lives: list[dict[str, np.ndarray]] = []
    now = np.zeros(batch_shape)
    while not lives or now.min() <= times.max():
        kind = rng.integers(3, size=batch_shape)  # circle, rectangle, ellipse
        radii = rng.uniform(shapes.smallest, shapes.largest, (*batch_shape, 2)) / 2
        radii = np.where((kind == 0)[..., None] & (not shapes.polygons), radii[..., :1], radii)
        angle, speed = (
            rng.uniform(0, 2 * np.pi, batch_shape),
            rng.uniform(slowest, fastest, batch_shape),
        )
        velocity = speed[..., None] * np.stack([np.cos(angle), np.sin(angle)], -1)
        point, reach = (
            rng.random((*batch_shape, 2)) * extent,
            radii.max(-1, keepdims=True) if shapes.polygons else radii,
        )
        # Find the times, relative to passing `point`, at which the shape starts to enter the frame and has fully left
        # it. In the first life, the shape does not enter: it starts at `point`.
        borders = np.stack([-reach - point, extent + reach - point]) / velocity
        enters, leaves = borders.min(0).max(-1) * bool(lives), borders.max(0).min(-1)
        start, end = (point + moment[..., None] * velocity for moment in (enters, leaves))
        life = {
            "begins": now,
            "lasts": leaves - enters,
            "start": start,
            "end": end,
            "radii": radii * present[..., None],
        }
        life |= {"is_box": kind == 1, "colour": rng.integers(256, size=(*batch_shape, 3)), "bend": (start + end) / 2}
        if shapes.polygons:
            life["bend"] = rng.random((*batch_shape, 2)) * extent
            life["corners"] = np.sort(rng.uniform(0, 2 * np.pi, (*batch_shape, _CORNERS)))
            life["spin"] = rng.uniform(-_SPIN, _SPIN, batch_shape)
        lives.append(life)
        now = now + life["lasts"]
    return _poses({key: np.stack([life[key] for life in lives]) for key in lives[0]}, times)


def _poses(lives: dict[str, np.ndarray], times: np.ndarray) -> Poses:
    """Return the shapes' poses at `times`, given the parameters of their lives as arrays of shape (L, B, N, ...).

    Each shape follows a quadratic Bezier curve from `start` to `end`, with `bend` as its control point.
    """
    life_index = (lives["begins"][:, :, None] <= times[:, None]).sum(0) - 1
    samples, _, shapes = np.indices(life_index.shape, sparse=True)
    life = {key: values[life_index, samples, shapes] for key, values in lives.items()}
    age = times[:, None] - life["begins"]
    u = (age / life["lasts"])[..., None]
    centre = (1 - u) ** 2 * life["start"] + 2 * u * (1 - u) * life["bend"] + u**2 * life["end"]
    corners = None
    if "corners" in life:  # points on an ellipse, sorted by angle, form a convex polygon
        points = life["radii"][..., :1] * np.cos(life["corners"]) + 1j * life["radii"][..., 1:] * np.sin(
            life["corners"]
        )
        points = points * np.exp(1j * life["spin"] * age)[..., None]
        corners = np.stack([points.real, points.imag], -1)
    return Poses(centre, life["radii"], life["is_box"], life["colour"], corners)


def spans(
    poses: Poses, frame_size: tuple[float, float], image_size: tuple[int, int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return the range of columns that each shape covers in each pixel row of an image, as `(starts, stops)`.

    Both are int64 tensors of shape (B, T, N, H), and `stops` is exclusive. They are equal where a shape misses the
    row. `frame_size` is the (height, width) that the poses were simulated in, and `image_size` is the (H, W) to
    rasterise at.
    """

    def to_device(array: np.ndarray) -> Tensor:
        return upload(array.astype(np.float32), device)

    (x, y), (half_width, half_height) = (to_device(each)[..., None].unbind(-2) for each in (poses.centre, poses.radii))
    rows = (torch.arange(image_size[0], device=device) + 0.5) * (frame_size[0] / image_size[0]) - y
    if poses.corners is None:
        inside = (1 - (rows / (half_height + 1e-9)).square()).clamp(min=0)
        right = half_width * torch.lerp(inside.sqrt(), inside.sign(), to_device(poses.is_box)[..., None])
        left = -right
    else:
        xs, ys = to_device(poses.corners)[..., None].unbind(-2)
        along = (rows[..., None, :] - ys) / (ys.roll(1, -2) - ys)
        crossings, missed = torch.lerp(xs, xs.roll(1, -2), along), ~((along >= 0) & (along <= 1))
        left, right = crossings.masked_fill(missed, 1e9).amin(-2), crossings.masked_fill(missed, -1e9).amax(-2)
    starts, stops = (
        ((x + edge) * (image_size[1] / frame_size[1]) - 0.5).ceil().clamp(0, image_size[1]).long()
        for edge in (left, right)
    )
    return starts, stops.maximum(starts)


def covered(starts: Tensor, stops: Tensor, width: int) -> Tensor:
    """Return a bool mask, (B, T, H, W), of the pixels that any shape covers, given the result of `spans`."""
    # Row n of this table is true from pixel n onward, so the XOR of two rows is the span between them. Viewing the
    # bools as int64 handles eight pixels in each operation.
    words = -(-width // 8)
    table = torch.ones(width + 1, 8 * words, dtype=torch.bool, device=starts.device).triu().view(torch.int64)
    cover = torch.zeros(starts[:, :, 0].numel(), words, dtype=torch.int64, device=starts.device)
    for shape_starts, shape_stops in zip(starts.movedim(2, 0).flatten(1), stops.movedim(2, 0).flatten(1), strict=True):
        cover |= table.index_select(0, shape_starts).bitwise_xor_(table.index_select(0, shape_stops))
    return cover.view(torch.bool)[:, :width].unflatten(0, starts[:, :, 0].shape)
