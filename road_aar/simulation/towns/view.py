"""Perspective projection of world polygons and textures into one frame's image."""

import cv2
import numpy as np

from road_aar.simulation.world import Camera

_NEAR = 0.3  # the near plane's distance in metres
_FRACTION_BITS = 3  # OpenCV takes corners in fixed point, here in eighths of a pixel.


class View:
    """The pinhole camera of one frame, which projects world coordinates in metres to pixels."""

    def __init__(self, camera: Camera, frame: int, size: tuple[int, int], pitch: float) -> None:
        """Set up the projection for an image of height and width `size`.

        `pitch` moves the horizon down, as a share of the image's height.
        """
        self.height, self.width = size
        focal, self.horizon = camera.focal_length(self.width), (camera.horizon + pitch) * self.height
        right, ahead = camera.axes(frame)
        intrinsics = np.array([[focal, 0, self.width / 2 - 0.5], [0, focal, self.horizon - 0.5], [0, 0, 1]])
        # The matrix maps a world offset from the camera to (column, row, 1) times the depth.
        self.matrix = intrinsics @ np.array([[*right, 0], [0, 0, -1], [*ahead, 0]])
        self.position, self.focal = np.append(camera.track[frame], camera.height), focal

    def outlines(self, quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project quadrilaterals, (N, 4, 3), and return the indices of the n in view and their outlines, (n, 8, 2).

        Outlines are x and y as int32, in eighths of a pixel. Each side contributes two corners, so that it can be
        clipped where it passes behind the camera.
        """
        points = (quads - self.position) @ self.matrix.T
        x, y, depth = points.T
        outside = (depth < _NEAR, x < -depth, x > self.width * depth, y < -depth, y > self.height * depth)
        shown = np.flatnonzero(~np.any([each.all(0) for each in outside], 0))
        starts = points[shown]
        ends = np.roll(starts, -1, 1)
        start_behind, end_behind = starts[..., 2:] < _NEAR, ends[..., 2:] < _NEAR
        crosses = start_behind != end_behind
        cuts = starts + (ends - starts) * (_NEAR - starts[..., 2:]) / np.where(crosses, (ends - starts)[..., 2:], 1)
        # A side that is wholly behind shrinks to a point between the two cuts.
        cuts = np.where(crosses, cuts, (cuts * crosses).sum(1, keepdims=True) / 2)
        corners = np.stack([np.where(start_behind, cuts, starts), np.where(end_behind, cuts, ends)], 2).reshape(
            -1, 8, 3
        )
        return shown, (corners[..., :2] / corners[..., 2:] * 2**_FRACTION_BITS).round().astype(np.int32)

    def textured(
        self, texture: np.ndarray, origin: np.ndarray, axes: np.ndarray, window: tuple[slice, slice]
    ) -> np.ndarray:
        """Render a plane that is tiled with `texture`, and return the part of the image in `window`, its rows and
        columns.

        `origin`, (3,), is the texture's origin in the world. `axes`, (2, 3), are the steps in the world for one
        column and for one row of the texture.
        """
        rows, columns = window
        shift = np.array([[1, 0, -columns.start], [0, 1, -rows.start], [0, 0, 1]])
        homography = shift @ self.matrix @ np.column_stack([*axes, origin - self.position])
        size = columns.stop - columns.start, rows.stop - rows.start
        return cv2.warpPerspective(texture, homography, size, borderMode=cv2.BORDER_WRAP)

    def window_of(self, outline: np.ndarray) -> tuple[slice, slice] | None:
        """Return the row and column slices of an outline's bounding box in the image, or None if it lies outside."""
        (left, top), (right, bottom) = (
            (outline.min(0) >> _FRACTION_BITS).tolist(),
            (outline.max(0) >> _FRACTION_BITS).tolist(),
        )
        rows, columns = (
            slice(max(0, top), min(self.height, bottom + 2)),
            slice(max(0, left), min(self.width, right + 2)),
        )
        return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None


def fill(picture: np.ndarray, outline: np.ndarray, colour: list[float]) -> None:
    """Fill a convex outline from `View.outlines`, which is in eighths of a pixel, with `colour` in `picture`."""
    cv2.fillConvexPoly(picture, outline, colour, cv2.LINE_8, _FRACTION_BITS)
