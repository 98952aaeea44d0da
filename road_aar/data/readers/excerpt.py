"""A time range of a longer source, as a source of its own."""

from collections.abc import Generator, Sequence

import numpy as np

from road_aar.data.readers.base import TIME_SLACK, Source
from road_aar.data.readers.frames import Size
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.footage import Footage


class Excerpt(Source):
    """A source with the frames of `whole` that start from `start` seconds up to, but not including, `end`.

    Positions and times count from the excerpt's first frame.
    """

    def __init__(self, whole: Source, start: float, end: float) -> None:
        self.whole = whole
        self.first, self.after = np.searchsorted(whole.times[:-1], [start - TIME_SLACK, end - TIME_SLACK]).tolist()
        self.fps = len(self) / self.times[-1] if len(self) else whole.fps

    def __len__(self) -> int:
        return self.after - self.first

    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        whole = self.whole.framed(stretch=self.stretch, crop=self.crop)
        return whole.stream([self.first + position for position in positions], size)

    @property
    def times(self) -> np.ndarray:
        return self.whole.times[self.first : self.after + 1] - self.whole.times[self.first]

    @property
    def numbers(self) -> Sequence[int]:
        """Return the numbers that the frames have in the whole source, so that they still match its masks."""
        return self.whole.numbers[self.first : self.after]

    @property
    def image_paths(self) -> list[str]:
        return self.whole.image_paths[self.first : self.after]

    @property
    def size(self) -> Size:
        return self.whole.size

    @property
    def pixel_aspect(self) -> float:
        return self.whole.pixel_aspect

    @property
    def footage(self) -> Footage:
        """Return the whole source's fingerprint with this excerpt's frame range, so that overlaps can be detected."""
        return Footage(self.whole.fingerprint, self.first, self.after)

    @property
    def fingerprint(self) -> str:
        """Return a hash of the whole source's fingerprint and this excerpt's frame range."""
        return fingerprint(self.footage)
