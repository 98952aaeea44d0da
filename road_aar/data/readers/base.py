"""What every source of frames offers."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from datetime import datetime
from typing import Self

import numpy as np

from road_aar.config.crop import NO_CROP, Crop
from road_aar.data.readers.frames import Size
from road_aar.storage.footage import Footage

TIME_SLACK = 2e-3  # seconds. Containers round their time stamps to a millisecond
READERS = ("pyav", "decord")
FPS = 20.0  # of a folder of frames, unless it is told. TACO's files do not say; it is the simulator's usual rate


class Source(ABC):
    """Frames in order. An empty source is falsy."""

    fps: float
    stretch = False  # whether frames of another shape are distorted to the size that is asked for
    crop = NO_CROP

    def framed(self, *, stretch: bool, crop: Crop = NO_CROP) -> Self:
        """The same frames, fitted to a size in another way."""
        if (stretch, crop) == (self.stretch, self.crop):
            return self
        other = copy.copy(self)
        other.stretch, other.crop = stretch, crop
        return other

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        """The frames at rising positions, each (height, width, 3) uint8."""

    def read(self, positions: Iterable[int], size: Size) -> np.ndarray:
        """The frames at any positions, (frames, height, width, 3) uint8."""
        wanted = [int(position) for position in positions]
        rising = sorted(set(wanted))
        frames = dict(zip(rising, self.stream(rising, size), strict=True))
        return np.stack([frames[position] for position in wanted])

    @property
    def times(self) -> np.ndarray:
        """When each frame appears, in seconds from the first; and then when the last one ends."""
        return np.arange(len(self) + 1) / self.fps

    @property
    def pixel_aspect(self) -> float:
        """An upright frame's pixel's width over its height."""
        return 1.0

    @property
    def recorded(self) -> datetime | None:
        """When the first frame was recorded, by the camera's clock, if the file says."""
        return None

    @property
    def numbers(self) -> Sequence[int]:
        """By which masks are matched to frames."""
        return range(len(self))

    @property
    def image_paths(self) -> list[str]:
        """The file of each frame, if each has one."""
        return []

    @property
    def lost(self) -> list[tuple[float, float]]:
        """The stretches that are known to be damaged, each a start and an end in seconds."""
        return []

    def find_all_damage(self) -> None:
        """Make `lost` complete, even if that takes a whole decode."""
        return

    def require_whole(self, start: float = 0, end: float = np.inf) -> None:
        """Raise `DamagedVideo` if anything between these times is known to be lost."""
        return

    @property
    def footage(self) -> Footage:
        return Footage(self.fingerprint, 0, len(self))

    @property
    @abstractmethod
    def size(self) -> Size: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for copies of the same frames, wherever they lie."""


def shown_at(source: Source, times: np.ndarray) -> np.ndarray:
    """The positions of the frames that are on show at these times."""
    return positions_at(source.times, times)


def positions_at(frame_times: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.searchsorted(frame_times[:-1], times + TIME_SLACK, "right") - 1
