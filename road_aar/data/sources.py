"""Where a clip's frames come from: a folder of images, an array or, in `video`, a file."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from road_aar.data.frames import Size, fit, read_frame, stored_size
from road_aar.errors import UserError

FPS = 20.0  # of a folder of frames, unless it is told. TACO's files do not say; it is the simulator's usual rate
# Names that start with a dot, such as macOS's `._1.jpg`, are not frames. Nor is `1 (copy).jpg`.
_NUMBERED = re.compile(r"(?!\.)(?:[^()\s]*?)(\d++)\.(?:jpe?g|png)", re.IGNORECASE)


class Source(ABC):
    """Frames in order. One that has none is false."""

    fps: float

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
    def numbers(self) -> list[int]:
        """By which masks are matched to frames."""
        return list(range(len(self)))

    @property
    @abstractmethod
    def size(self) -> Size: ...

    @property
    @abstractmethod
    def stamp(self) -> str:
        """Changes when a frame is added, removed or rewritten."""


@dataclass
class Images(Source):
    """The numbered images of one folder."""

    folder: str
    names: dict[int, str]
    fps: float = FPS

    @classmethod
    def scan(cls, folder: Path, fps: float = FPS) -> Images:
        try:
            listed = os.listdir(folder)  # noqa: PTH208 (half a million Path objects take seconds)
        except FileNotFoundError, NotADirectoryError:
            listed = []
        names: dict[int, str] = {}
        for name in listed:
            if (match := _NUMBERED.fullmatch(name)) and names.setdefault(int(match[1]), name) != name:
                raise UserError(f"{folder} has two images of one number: {names[int(match[1])]} and {name}.")
        return cls(str(folder), dict(sorted(names.items())), fps)

    def __len__(self) -> int:
        return len(self.names)

    def path(self, number: int) -> str:
        return f"{self.folder}{os.sep}{self.names[number]}"

    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        return (read_frame(self.path(self.numbers[position]), size) for position in positions)

    @cached_property
    def numbers(self) -> list[int]:
        return list(self.names)

    @cached_property
    def size(self) -> Size:
        return stored_size(self.path(self.numbers[0]))

    @cached_property
    def stamp(self) -> str:
        stats = [os.stat(self.folder + os.sep + name) for name in self.names.values()]  # noqa: PTH116
        facts = [stat.st_size for stat in stats] + [stat.st_mtime_ns for stat in stats] + self.numbers
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@dataclass
class FrameArray(Source):
    frames: np.ndarray
    fps: float

    def __post_init__(self) -> None:
        shape = self.frames.shape
        if self.frames.dtype != np.uint8 or len(shape) != 4 or shape[3] != 3 or not self.frames.size:
            raise UserError(f"Frames must be uint8 RGB, (frames, height, width, 3), not {self.frames.dtype} {shape}.")

    def __len__(self) -> int:
        return len(self.frames)

    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        return (np.asarray(fit(Image.fromarray(self.frames[position]), size)) for position in positions)

    @property
    def size(self) -> Size:
        return self.frames.shape[1], self.frames.shape[2]

    @property
    def stamp(self) -> str:
        return hashlib.sha256(self.frames.tobytes()).hexdigest()[:16]


def shown_at(source: Source, times: np.ndarray) -> np.ndarray:
    """The positions of the frames that are on show at these times. Containers round theirs to a millisecond."""
    return np.searchsorted(source.times[:-1], times + 2e-3, "right") - 1
