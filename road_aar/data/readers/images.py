"""A folder of images as a source of frames."""

import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from road_aar.data.readers.base import FPS, Source
from road_aar.data.readers.frame_names import numbered_frames
from road_aar.data.readers.frames import Size, read_frame, stored_size
from road_aar.errors import UserError
from road_aar.storage.fingerprints import files_fingerprint


@dataclass
class Images(Source):
    """A source whose frames are the numbered image files of one folder. `names` maps frame numbers to file names."""

    folder: str
    names: dict[int, str]
    fps: float = FPS

    @classmethod
    def scan(cls, folder: Path, fps: float = FPS) -> Images:
        """List a folder, and return its numbered images as a source. It is empty if the folder does not exist."""
        try:
            listed = os.listdir(folder)  # noqa: PTH208 (half a million Path objects take seconds)
        except FileNotFoundError, NotADirectoryError:
            listed = []
        except OSError as error:
            raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from error
        return cls(str(folder), numbered_frames(listed, folder), fps)

    def __len__(self) -> int:
        return len(self.names)

    def path(self, number: int) -> str:
        """Return the path of the image with this frame number, which need not equal its position."""
        return f"{self.folder}{os.sep}{self.names[number]}"

    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        return (read_frame(self.path(self.numbers[each]), size, self.stretch, self.crop) for each in positions)

    @cached_property
    def numbers(self) -> list[int]:
        """Return the frame numbers, in playing order."""
        return list(self.names)

    @property
    def image_paths(self) -> list[str]:
        return list(map(self.path, self.numbers))

    @cached_property
    def size(self) -> Size:
        """Return the upright (height, width) of the first image."""
        return stored_size(self.path(self.numbers[0]))

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of every image file's size, and of the content of the first, the middle and the last."""
        try:
            return files_fingerprint(self.image_paths)
        except OSError as error:
            raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
