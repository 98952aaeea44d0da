"""A folder of images as a source of frames."""

import os
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from road_aar.data.readers.base import FPS, Source
from road_aar.data.readers.frames import Size, read_frame, stored_size
from road_aar.errors import UserError
from road_aar.storage.fingerprints import files_fingerprint

# Names that start with a dot, such as macOS's `._1.jpg`, are not frames. Nor is `1 (copy).jpg`.
_NUMBERED = re.compile(r"(?!\.)(?:[^()\s]*?)(\d++)\.(?:jpe?g|png)", re.IGNORECASE)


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
        return (read_frame(self.path(self.numbers[position]), size, self.stretch) for position in positions)

    @cached_property
    def numbers(self) -> list[int]:
        return list(self.names)

    @cached_property
    def size(self) -> Size:
        return stored_size(self.path(self.numbers[0]))

    @cached_property
    def fingerprint(self) -> str:
        try:
            return files_fingerprint([self.path(number) for number in self.numbers])
        except OSError as error:
            raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
