"""The interface that every source of frames implements."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from datetime import datetime
from typing import Self

import numpy as np

from road_aar.config.crop import NO_CROP, Crop
from road_aar.data.readers.frames import Size
from road_aar.storage.footage import Footage

# Times are compared with this tolerance in seconds, because containers round timestamps to a millisecond.
TIME_SLACK = 2e-3
READERS = ("pyav", "decord")
# This is the default frame rate of a folder of frames. TACO's files state none, and 20 is its simulator's usual rate.
FPS = 20.0


class Source(ABC):
    """An ordered sequence of frames, such as a video file or a folder of images. An empty source is falsy.

    A frame's position is its index in the sequence, from 0.
    """

    fps: float
    stretch = False  # whether frames are resized to the requested size without keeping their aspect ratio
    crop = NO_CROP

    def framed(self, *, stretch: bool, crop: Crop = NO_CROP) -> Self:
        """Return a source of the same frames that resizes them with this `stretch` and `crop`. `self` is unchanged."""
        if (stretch, crop) == (self.stretch, self.crop):
            return self
        other = copy.copy(self)
        other.stretch, other.crop = stretch, crop
        return other

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of frames."""

    @abstractmethod
    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        """Yield the frames at ascending `positions`, cropped and resized to `size`, each (height, width, 3) uint8."""

    def read(self, positions: Iterable[int], size: Size) -> np.ndarray:
        """Return the frames at `positions`, resized to `size`, as (frames, height, width, 3) uint8.

        The positions may repeat and be in any order.
        """
        wanted = [int(position) for position in positions]
        ascending = sorted(set(wanted))
        frames = dict(zip(ascending, self.stream(ascending, size), strict=True))
        return np.stack([frames[position] for position in wanted])

    @property
    def times(self) -> np.ndarray:
        """Return each frame's start time in seconds from the first, then the last frame's end time: (frames + 1,)."""
        return np.arange(len(self) + 1) / self.fps

    @property
    def pixel_aspect(self) -> float:
        """Return the pixel aspect ratio (a pixel's width over its height) of a frame that has been turned upright."""
        return 1.0

    @property
    def recorded(self) -> datetime | None:
        """Return when the first frame was recorded, by the camera's clock, or None if the file does not say."""
        return None

    @property
    def numbers(self) -> Sequence[int]:
        """Return each frame's number, by which it is matched to its mask. By default that is its position."""
        return range(len(self))

    @property
    def image_paths(self) -> list[str]:
        """Return the path of each frame's image file, or an empty list if the frames are not separate files."""
        return []

    @property
    def lost(self) -> list[tuple[float, float]]:
        """Return the time ranges that are known to be damaged, each as (start, end) in seconds."""
        return []

    def find_all_damage(self) -> None:
        """Scan for damage so that `lost` is complete, even if that means decoding every frame.

        By default this does nothing, since only videos track damaged ranges.
        """
        return

    def require_whole(self, start: float = 0, end: float = np.inf) -> None:
        """Raise `DamagedVideo` if any part from `start` to `end` seconds is known to be damaged."""
        return

    @property
    def footage(self) -> Footage:
        """Return the content fingerprint and the frame range that identify these frames in checks for overlap."""
        return Footage(self.fingerprint, 0, len(self))

    @property
    @abstractmethod
    def size(self) -> Size:
        """Return the (height, width) of a stored frame, turned upright but not cropped or resized."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Return a short hash of the content, which stays the same when the files are copied or moved."""


def frame_positions_at(source: Source, times: np.ndarray) -> np.ndarray:
    """Return the position of the source's frame that is on screen at each of `times`, in seconds."""
    return positions_at(source.times, times)


def positions_at(frame_times: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the position of the frame that is on screen at each of `times`, given a source's `times` array."""
    return np.searchsorted(frame_times[:-1], times + TIME_SLACK, "right") - 1
