"""Clips on disk: their frames, which may be stored at several resolutions ("copies"), and their background masks."""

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

# In TACO's layout, a clip's folder holds its frames at up to two resolutions ("copies"), and its background masks.
COPIES = ("rgb/downsampled", "rgb/front")
MASKS = "mask/background"
_DISK_THREADS, _SLOW_DISK_SECONDS = 32, 0.02
_END_TOLERANCE = 1.0  # seconds by which a clip's end time may exceed the recording's length, to allow for rounding


def clip_folder(root: Path, clip_id: str) -> Path:
    """Return the folder of the clip `town/scenario/variant` in a dataset with TACO's layout."""
    town, scenario, variant = clip_id.split("/")
    return root / town / scenario / "variant_scenario" / variant


@dataclass
class Clip:
    """One clip on disk, as a video or as frames at one or more resolutions. Its files are read on first use."""

    id: str
    path: Path  # a video, a folder of frames, or a folder with TACO's `rgb` and `mask` folders
    fps: float = FPS  # the frame rate of a folder of frames; a video has its own
    mask_folder: Path | None = None
    reader: str = "pyav"
    id_is_path: bool = False  # a path may be private, so such an id is never stored in a saved model

    @cached_property
    def copies(self) -> list[Source]:
        """Return a `Source` for each stored resolution of the clip, or an empty list if its frames are missing.

        A video that is known to be damaged raises `DamagedVideo`.
        """
        for copy in self.stored_copies:
            copy.require_whole()
        return self.stored_copies

    @cached_property
    def stored_copies(self) -> list[Source]:
        """Return a `Source` for each stored resolution, like `copies`, but accept a video with damaged parts."""
        if self.path.is_file():
            from road_aar.data.readers.video import Video  # commands that read no video start without PyAV

            return [Video(self.path, self.reader)]
        copies: list[Source] = [copy for name in COPIES if (copy := Images.scan(self.path / name, self.fps))]
        if copies:
            return copies
        frames = Images.scan(self.path, self.fps)
        return [frames] if frames else []

    @cached_property
    def masks(self) -> Images:
        """Return the clip's background mask images. The result is empty if it has none."""
        return Images.scan(self.mask_folder or self.path / MASKS)

    def read_mask(self, number: int, size: Size, stretch: bool, crop: Crop = NO_CROP) -> np.ndarray:
        """Return the background mask of frame `number` as (32, 96) uint8, with 255 on background.

        Pass the `size`, `stretch` and `crop` with which the frames are read, so that the mask lines up with them.
        """
        return read_mask(self.masks.path(number), size, stretch, crop)

    @property
    def why_missing(self) -> str:
        """Return why the clip has no `copies`, as a phrase that follows its id in a message."""
        return "has no frames"

    def source(self, size: Size, stretch: bool = False, crop: Crop = NO_CROP) -> Source:
        """Return the stored copy from which to read frames of `size`, set up with `stretch` and `crop`.

        That is the smallest copy with enough pixels, or the largest if none has enough. A copy with fewer frames
        than another is assumed to be only partly unpacked, and is ignored.
        """
        candidates = [copy for copy in self.copies if len(copy) == max(map(len, self.copies))]
        if len(candidates) > 1:
            candidates.sort(key=lambda copy: copy.size[1])
            min_height = size[0] if stretch or candidates[0].stretch else 0
            candidates = [
                copy for copy in candidates if copy.size[1] >= size[1] and copy.size[0] >= min_height
            ] or candidates[-1:]
        return candidates[0].framed(stretch=stretch or candidates[0].stretch, crop=crop)


class TimedClip(Clip):
    """The part of the longer clip `whole` from `start` to `end` seconds.

    Many timed clips can share one `whole`, so that a long video is indexed only once.
    """

    def __init__(self, clip_id: str, whole: Clip, start: float, end: float) -> None:
        super().__init__(clip_id, whole.path, whole.fps, whole.mask_folder, id_is_path=True)
        self.whole, self.start, self.end = whole, start, end

    @cached_property
    def copies(self) -> list[Source]:
        """Return an `Excerpt` of each stored copy of the whole recording.

        Raise `UserError` if the time range is damaged, contains no frame, or ends well after the recording does.
        """
        excerpts: list[Source] = []
        for copy in self.whole.stored_copies:
            copy.require_whole(self.start, self.end)
            excerpts.append(Excerpt(copy, self.start, self.end))
            length = copy.times[-1]
            if not excerpts[-1] and self.end <= length:
                raise UserError(
                    f"No frame of {self.path} begins from {self.start:g} to {self.end:g} s. "
                    "Move the row's start and end further apart."
                )
            if not excerpts[-1] or length + _END_TOLERANCE < self.end < math.inf:
                raise UserError(
                    f"{self.path} lasts {length:.1f} s, so it has no clip from {self.start:g} to {self.end:g} s. "
                    "Correct start and end: they are seconds, m:s or h:m:s."
                )
        return excerpts

    @cached_property
    def masks(self) -> Images:
        """Return the mask images of the whole recording. Frame numbers select the ones for this part."""
        return self.whole.masks


class SegmentedClip(Clip):
    """A clip of nuScenes or OATS, whose masks are stored as a segmentation network's colour-coded output."""

    def read_mask(self, number: int, size: Size, stretch: bool, crop: Crop = NO_CROP) -> np.ndarray:
        """Return the background mask of frame `number`, (32, 96) uint8, derived from its segmentation image.

        The mask is always stretched, like these datasets' frames, so `size` and `stretch` are ignored.
        """
        return read_segmentation(self.masks.path(number), crop)


def source_sizes(clips: Sequence[Clip], size: Size) -> list[str]:
    """Return the distinct stored resolutions, such as `256x768`, from which frames of `size` are read.

    The resolution that most clips use comes first.
    """
    counts = Counter("{}x{}".format(*clip.source(size).size) for clip in clips)
    return [name for name, _ in counts.most_common()]


def map_clips[T](work: Callable[[Clip], T], clips: Sequence[Clip]) -> list[T]:
    """Return `work(clip)` for each clip, in order, switching to a thread pool if the disk turns out to be slow.

    It starts serially, because on a fast disk threads would only contend with each other. It switches once more than
    half of the elapsed time has been spent waiting.
    """
    results: list[T] = []
    wall_start, cpu_start = time.perf_counter(), time.thread_time()
    for clip in clips:
        results.append(work(clip))
        cpu_seconds = time.thread_time() - cpu_start
        if time.perf_counter() - wall_start > 2 * cpu_seconds + _SLOW_DISK_SECONDS:
            with ThreadPoolExecutor(_DISK_THREADS) as pool:
                return results + list(pool.map(work, clips[len(results) :]))
    return results


def footage_of(clips: Sequence[Clip]) -> list[Footage]:
    """Return the `Footage` (content fingerprint and frame range) of every stored copy of the clips, in one list."""
    return [each for found in map_clips(lambda clip: [copy.footage for copy in clip.copies], clips) for each in found]


def fingerprints_of(clips: Sequence[Clip], size: Size) -> list[str]:
    """Return for each clip the content fingerprint of the stored copy from which frames of `size` are read."""
    return map_clips(lambda clip: clip.source(size).fingerprint, clips)
