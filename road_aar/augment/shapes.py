"""ShapeAug's simulator (Bendig et al., https://arxiv.org/abs/2401.02274): shapes that move, leave and are replaced.

Paths are drawn on the CPU, where they are a few numbers each, and pixels on the device. Every shape is convex, so
it covers one span of each row. Axes: B samples, T moments, N shapes, L the lives of each, V corners, (H, W) pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from road_aar.runtime.devices import upload

MOST_SHAPES = 5
_CORNERS = 6
_SPIN = 0.3  # radians a step, at most


@dataclass(frozen=True)
class Shapes:
    """Lengths are in pixels, and speeds in pixels a step.

    Args:
        polygons: turning polygons on curved paths, as in ShapeAug++, in place of circles, rectangles and ellipses.
        speed: the least and the most; by default from 1 to a tenth of the frame's longer side.
    """

    largest: float = 30
    smallest: float = 3
    polygons: bool = False
    speed: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.smallest <= self.largest or (self.speed and not 0 < self.speed[0] <= self.speed[1]):
            raise ValueError(f"Sizes and speeds must be above 0, with the least first: {self}")


class Poses(NamedTuple):
    """Each is (B, T, N, ...)."""

    centre: np.ndarray  # x, y
    radii: np.ndarray  # half the width and height; 0 for a shape that a sample does not have
    is_box: np.ndarray
    colour: np.ndarray  # RGB
    corners: np.ndarray | None  # (V, 2) of a polygon, from its centre


def simulate(
    shapes: Shapes, samples: int, frame: tuple[float, float], times: np.ndarray, rng: np.random.Generator
) -> Poses:
    """Where one to five shapes are at `times`, in steps. The same `rng` gives the same paths at any times."""
    grid, extent = (samples, MOST_SHAPES), np.array(frame[::-1], float)
    slowest, fastest = shapes.speed or (1, max(1, extent.max() / 10))
    present = np.arange(MOST_SHAPES) <= rng.integers(MOST_SHAPES, size=(samples, 1))
    lives: list[dict[str, np.ndarray]] = []
    now = np.zeros(grid)
    while not lives or now.min() <= times.max():
        kind = rng.integers(3, size=grid)  # circle, rectangle, ellipse
        radii = rng.uniform(shapes.smallest, shapes.largest, (*grid, 2)) / 2
        radii = np.where((kind == 0)[..., None] & (not shapes.polygons), radii[..., :1], radii)
        angle, speed = (
            rng.uniform(0, 2 * np.pi, grid),
            rng.uniform(slowest, fastest, grid),
        )
        velocity = speed[..., None] * np.stack([np.cos(angle), np.sin(angle)], -1)
        point, reach = rng.random((*grid, 2)) * extent, radii.max(-1, keepdims=True) if shapes.polygons else radii
        # The times, from `point`, at which it comes wholly from outside and is wholly outside again.
        borders = np.stack([-reach - point, extent + reach - point]) / velocity
        enters, leaves = borders.min(0).max(-1) * bool(lives), borders.max(0).min(-1)  # the first is there already
        start, end = (point + moment[..., None] * velocity for moment in (enters, leaves))
        life = {
            "begins": now,
            "lasts": leaves - enters,
            "start": start,
            "end": end,
            "radii": radii * present[..., None],
        }
        life |= {"is_box": kind == 1, "colour": rng.integers(256, size=(*grid, 3)), "bend": (start + end) / 2}
        if shapes.polygons:
            life["bend"] = rng.random((*grid, 2)) * extent
            life["corners"] = np.sort(rng.uniform(0, 2 * np.pi, (*grid, _CORNERS)))
            life["spin"] = rng.uniform(-_SPIN, _SPIN, grid)
        lives.append(life)
        now = now + life["lasts"]
    return _poses({key: np.stack([life[key] for life in lives]) for key in lives[0]}, times)


def _poses(lives: dict[str, np.ndarray], times: np.ndarray) -> Poses:
    """From arrays of (L, B, N, ...)."""
    which = (lives["begins"][:, :, None] <= times[:, None]).sum(0) - 1
    samples, _, shapes = np.indices(which.shape, sparse=True)
    life = {key: values[which, samples, shapes] for key, values in lives.items()}
    age = times[:, None] - life["begins"]
    u = (age / life["lasts"])[..., None]
    centre = (1 - u) ** 2 * life["start"] + 2 * u * (1 - u) * life["bend"] + u**2 * life["end"]
    corners = None
    if "corners" in life:  # points of an ellipse, in order, make a convex polygon
        points = life["radii"][..., :1] * np.cos(life["corners"]) + 1j * life["radii"][..., 1:] * np.sin(
            life["corners"]
        )
        points = points * np.exp(1j * life["spin"] * age)[..., None]
        corners = np.stack([points.real, points.imag], -1)
    return Poses(centre, life["radii"], life["is_box"], life["colour"], corners)


def spans(
    poses: Poses, frame: tuple[float, float], size: tuple[int, int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """For each row of a picture of `size`, a shape's first pixel and the one after its last: (B, T, N, H)."""

    def tensor(array: np.ndarray) -> Tensor:
        return upload(array.astype(np.float32), device)

    (x, y), (half_width, half_height) = (tensor(each)[..., None].unbind(-2) for each in (poses.centre, poses.radii))
    rows = (torch.arange(size[0], device=device) + 0.5) * (frame[0] / size[0]) - y
    if poses.corners is None:
        inside = (1 - (rows / (half_height + 1e-9)).square()).clamp(min=0)
        right = half_width * torch.lerp(inside.sqrt(), inside.sign(), tensor(poses.is_box)[..., None])
        left = -right
    else:
        xs, ys = tensor(poses.corners)[..., None].unbind(-2)
        along = (rows[..., None, :] - ys) / (ys.roll(1, -2) - ys)
        crossings, missed = torch.lerp(xs, xs.roll(1, -2), along), ~((along >= 0) & (along <= 1))
        left, right = crossings.masked_fill(missed, 1e9).amin(-2), crossings.masked_fill(missed, -1e9).amax(-2)
    first, after = (((x + edge) * (size[1] / frame[1]) - 0.5).ceil().clamp(0, size[1]).long() for edge in (left, right))
    return first, after.maximum(first)


def covered(first: Tensor, after: Tensor, width: int) -> Tensor:
    """Where any shape is, from spans: (B, T, H, W) bool."""
    # Row n of this table is on from pixel n. Eight pixels at a time go through as one number.
    words = -(-width // 8)
    table = torch.ones(width + 1, 8 * words, dtype=torch.bool, device=first.device).triu().view(torch.int64)
    cover = torch.zeros(first[:, :, 0].numel(), words, dtype=torch.int64, device=first.device)
    for starts, ends in zip(first.movedim(2, 0).flatten(1), after.movedim(2, 0).flatten(1), strict=True):
        cover |= table.index_select(0, starts).bitwise_xor_(table.index_select(0, ends))
    return cover.view(torch.bool)[:, :width].unflatten(0, first[:, :, 0].shape)
