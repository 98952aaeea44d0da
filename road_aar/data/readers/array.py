"""An array in memory as a source of frames."""

import hashlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from road_aar.data.readers.base import Source
from road_aar.data.readers.frames import Size, cropped, resize_frame
from road_aar.errors import UserError


@dataclass
class FrameArray(Source):
    """A source whose frames are an RGB array in memory, (frames, height, width, 3) uint8."""

    frames: np.ndarray
    fps: float

    def __post_init__(self) -> None:
        shape = self.frames.shape
        if self.frames.dtype != np.uint8 or len(shape) != 4 or shape[3] != 3 or not self.frames.size:
            raise UserError(f"Frames must be uint8 RGB, (frames, height, width, 3), not {self.frames.dtype} {shape}.")

    def __len__(self) -> int:
        return len(self.frames)

    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        for position in positions:
            image = cropped(Image.fromarray(self.frames[position]), self.crop)
            yield np.asarray(resize_frame(image, size, self.stretch))

    @property
    def size(self) -> Size:
        return self.frames.shape[1], self.frames.shape[2]

    @property
    def fingerprint(self) -> str:
        """Return a hash of all the array's pixels."""
        return hashlib.sha256(self.frames.tobytes()).hexdigest()[:16]
