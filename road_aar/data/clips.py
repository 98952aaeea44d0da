"""One clip on disk: its stored copies and its masks."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from road_aar.config.crop import NO_CROP, Crop
from road_aar.data.readers.base import FPS, Source
from road_aar.data.readers.excerpt import Excerpt
from road_aar.data.readers.frames import Size, read_mask, read_segmentation
from road_aar.data.readers.images import Images
from road_aar.errors import UserError
from road_aar.storage.footage import Footage

COPIES = ("rgb/downsampled", "rgb/front")
MASKS = "mask/background"
_DISK_THREADS, _SLOW_DISK_SECONDS = 32, 0.02
_ROUNDED_END = 1.0  # seconds by which a stated end may lie past the footage's


def clip_folder(root: Path, clip_id: str) -> Path:
    town, scenario, variant = clip_id.split("/")
    return root / town / scenario / "variant_scenario" / variant


@dataclass
class Clip:
    id: str
    path: Path  # a video, a folder of frames, or a folder with TACO's `rgb` and `mask` folders
    fps: float = FPS  # of frames; a video has its own
    mask_folder: Path | None = None
    reader: str = "pyav"
    id_is_path: bool = False  # then it may be private, and no saved model holds it

    @cached_property
    def copies(self) -> list[Source]:
        """The stored copies that have frames. Empty for a missing clip; a damaged video is refused."""
        for copy in self.stored_copies:
            copy.require_whole()
        return self.stored_copies

    @cached_property
    def stored_copies(self) -> list[Source]:
        """The same, damaged or not."""
        if self.path.is_file():
            from road_aar.data.readers.video import Video  # commands that read no video start without PyAV

            return [Video(self.path, self.reader)]
        copies: list[Source] = [copy for name in COPIES if (copy := Images.scan(self.path / name, self.fps))]
        return copies or ([only] if (only := Images.scan(self.path, self.fps)) else [])

    @cached_property
    def masks(self) -> Images:
        return Images.scan(self.mask_folder or self.path / MASKS)

    def read_mask(self, number: int, size: Size, stretch: bool, crop: Crop = NO_CROP) -> np.ndarray:
        """The background mask of the frame with this number, for frames that are read in this way."""
        return read_mask(self.masks.path(number), size, stretch, crop)

    @property
    def why_missing(self) -> str:
        """For a clip without `copies`: the rest of a sentence that starts with its id."""
        return "has no frames"

    def source(self, size: Size, stretch: bool = False, crop: Crop = NO_CROP) -> Source:
        """The smallest copy that has enough pixels for frames of `size`, or else the largest.

        A copy with fewer frames than another is half unpacked, and is passed over.
        """
        whole = [copy for copy in self.copies if len(copy) == max(map(len, self.copies))]
        if len(whole) > 1:
            whole.sort(key=lambda copy: copy.size[1])
            height = size[0] if stretch or whole[0].stretch else 0
            whole = [copy for copy in whole if copy.size[1] >= size[1] and copy.size[0] >= height] or whole[-1:]
        return whole[0].framed(stretch=stretch or whole[0].stretch, crop=crop)


class TimedClip(Clip):
    """The stretch of `whole` from `start` to `end` seconds. Many may share one `whole`, which is indexed once."""

    def __init__(self, clip_id: str, whole: Clip, start: float, end: float) -> None:
        super().__init__(clip_id, whole.path, whole.fps, whole.mask_folder, id_is_path=True)
        self.whole, self.start, self.end = whole, start, end

    @cached_property
    def copies(self) -> list[Source]:
        excerpts: list[Source] = []
        for copy in self.whole.stored_copies:
            copy.require_whole(self.start, self.end)
            excerpts.append(Excerpt(copy, self.start, self.end))
            length = copy.times[-1]
            if not excerpts[-1] and self.end <= length:
                raise UserError(f"No frame of {self.path} begins from {self.start:g} to {self.end:g} s. Widen the row.")
            if not excerpts[-1] or length + _ROUNDED_END < self.end < math.inf:
                raise UserError(
                    f"{self.path} lasts {length:.1f} s, so it has no clip from {self.start:g} to {self.end:g} s. "
                    "Correct start and end: they are seconds, m:s or h:m:s."
                )
        return excerpts

    @cached_property
    def masks(self) -> Images:
        return self.whole.masks


class SegmentedClip(Clip):
    """A clip of nuScenes or OATS, whose masks are a segmentation network's output."""

    def read_mask(self, number: int, size: Size, stretch: bool, crop: Crop = NO_CROP) -> np.ndarray:
        return read_segmentation(self.masks.path(number), crop)


def source_sizes(clips: Sequence[Clip], size: Size) -> list[str]:
    """The stored sizes that frames of `size` come from, such as `256x768`, the commonest first."""
    counts = Counter("{}x{}".format(*clip.source(size).size) for clip in clips)
    return [name for name, _ in counts.most_common()]


def on_disk[T](work: Callable[[Clip], T], clips: Sequence[Clip]) -> list[T]:
    """`work` for each clip. It takes threads once it mostly waits for the disk. On a fast one they would contend."""
    results: list[T] = []
    start, start_of_work = time.perf_counter(), time.thread_time()
    for clip in clips:
        results.append(work(clip))
        working = time.thread_time() - start_of_work
        if time.perf_counter() - start > 2 * working + _SLOW_DISK_SECONDS:
            with ThreadPoolExecutor(_DISK_THREADS) as pool:
                return results + list(pool.map(work, clips[len(results) :]))
    return results


def footage_of(clips: Sequence[Clip]) -> list[Footage]:
    """Of every stored copy of the clips."""
    return [each for found in on_disk(lambda clip: [copy.footage for copy in clip.copies], clips) for each in found]


def fingerprints_of(clips: Sequence[Clip], size: Size) -> list[str]:
    """Of the copy of each clip that frames of `size` come from."""
    return on_disk(lambda clip: clip.source(size).fingerprint, clips)
