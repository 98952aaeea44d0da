"""One clip on disk: its stored copies and its masks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from road_aar.data.readers.base import FPS, Source
from road_aar.data.readers.frames import Size, read_mask, read_segmentation
from road_aar.data.readers.images import Images
from road_aar.data.readers.video import SUFFIXES, Video
from road_aar.errors import UserError

COPIES = ("rgb/downsampled", "rgb/front")
MASKS = "mask/background"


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

    @cached_property
    def copies(self) -> list[Source]:
        """The stored copies that have frames. Empty for a missing clip."""
        if copies := [copy for name in COPIES if (copy := Images.scan(self.path / name, self.fps))]:
            return list(copies)
        only = Video(self.path, self.reader) if self.path.is_file() else Images.scan(self.path, self.fps)
        return [only] if only else []

    @cached_property
    def masks(self) -> Images:
        return Images.scan(self.mask_folder or self.path / MASKS)

    def read_mask(self, number: int, size: Size, stretch: bool) -> np.ndarray:
        """The background mask of the frame with this number, for frames that are read in this way."""
        return read_mask(self.masks.path(number), size, stretch)

    @property
    def why_missing(self) -> str:
        """For a clip without `copies`: the rest of a sentence that starts with its id."""
        return "has no frames"

    def source(self, size: Size, stretch: bool = False) -> Source:
        """The smallest copy that has enough pixels for frames of `size`, or else the largest.

        A copy with fewer frames than another is half unpacked, and is passed over.
        """
        whole = [copy for copy in self.copies if len(copy) == max(map(len, self.copies))]
        if len(whole) > 1:
            whole.sort(key=lambda copy: copy.size[1])
            height = size[0] if stretch or whole[0].stretch else 0
            whole = [copy for copy in whole if copy.size[1] >= size[1] and copy.size[0] >= height] or whole[-1:]
        return whole[0].stretched() if stretch and not whole[0].stretch else whole[0]


class SegmentedClip(Clip):
    """A clip of nuScenes or OATS, whose masks are a segmentation network's output."""

    def read_mask(self, number: int, size: Size, stretch: bool) -> np.ndarray:
        return read_segmentation(self.masks.path(number))


def find_clips(path: Path, fps: float = FPS, reader: str = "pyav") -> list[Clip]:
    """A video or a folder of frames; or all of those that a folder holds, at any depth."""
    seen: set[Path] = set()

    def walk(place: Path) -> list[Clip]:
        if place.resolve() in seen:  # links may lead in a circle
            return []
        seen.add(place.resolve())
        # A clip in TACO's layout keeps the id that the split files give it.
        *_, town, scenario, marker, variant = ("", "", "", "", *place.resolve().parts)
        clip = Clip(
            f"{town}/{scenario}/{variant}" if marker == "variant_scenario" else str(place), place, fps, None, reader
        )
        if not place.is_dir():
            return [clip]
        inside = sorted(each for each in place.iterdir() if not each.name.startswith((".", "__MACOSX", "@eaDir")))
        videos = [each for each in inside if each.suffix.lower() in SUFFIXES]
        # Images beside videos are thumbnails.
        if not videos and clip.copies:
            return [clip]
        return [found for each in inside if each in videos or each.is_dir() for found in walk(each)]

    if not path.exists():
        raise UserError(f"There is no video or folder {path}.")
    if not (clips := walk(path)):
        raise UserError(f"{path} holds no videos, and no numbered frames such as 001.jpg.")
    return clips


def source_sizes(clips: Sequence[Clip], size: Size) -> list[str]:
    """The stored sizes that frames of `size` come from, such as `256x768`, the commonest first."""
    counts = Counter("{}x{}".format(*clip.source(size).size) for clip in clips)
    return [name for name, _ in counts.most_common()]
