"""One clip on disk: its stored copies, its numbered frames and its masks."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from road_aar.data.frames import Size, read_frame, stored_size
from road_aar.errors import UserError

COPIES = ("rgb/downsampled", "rgb/front")
MASKS = "mask/background"
# Names that start with a dot, such as macOS's `._1.jpg`, are not frames. Nor is `1 (copy).jpg`.
_NUMBERED = re.compile(r"(?!\.)(?:[^()\s]*?)(\d++)\.(?:jpe?g|png)", re.IGNORECASE)


def clip_folder(root: Path, clip_id: str) -> Path:
    town, scenario, variant = clip_id.split("/")
    return root / town / scenario / "variant_scenario" / variant


@dataclass
class Images:
    """The numbered images of one folder, in order."""

    folder: str
    names: dict[int, str]

    @classmethod
    def scan(cls, folder: Path) -> "Images":
        try:
            listed = os.listdir(folder)  # noqa: PTH208 (half a million Path objects take seconds)
        except (FileNotFoundError, NotADirectoryError):
            listed = []
        names: dict[int, str] = {}
        for name in listed:
            if (match := _NUMBERED.fullmatch(name)) and names.setdefault(int(match[1]), name) != name:
                raise UserError(f"{folder} has two images of one number: {names[int(match[1])]} and {name}.")
        return cls(str(folder), dict(sorted(names.items())))

    def __len__(self) -> int:
        return len(self.names)

    def path(self, number: int) -> str:
        return f"{self.folder}{os.sep}{self.names[number]}"

    @cached_property
    def numbers(self) -> list[int]:
        return list(self.names)

    @cached_property
    def size(self) -> Size:
        return stored_size(self.path(self.numbers[0]))

    def read(self, positions: Iterable[int], size: Size) -> np.ndarray:
        """The frames at these positions in the clip, (frames, height, width, 3) uint8."""
        return np.stack([read_frame(self.path(self.numbers[position]), size) for position in positions])

    @cached_property
    def stamp(self) -> str:
        """Changes when a frame is added, removed or rewritten."""
        stats = [os.stat(self.folder + os.sep + name) for name in self.names.values()]  # noqa: PTH116
        facts = [stat.st_size for stat in stats] + [stat.st_mtime_ns for stat in stats] + self.numbers
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@dataclass
class Clip:
    id: str
    folder: Path

    @cached_property
    def copies(self) -> list[Images]:
        """The stored copies that have frames. Empty for a missing clip."""
        return [copy for name in COPIES if (copy := Images.scan(self.folder / name))]

    @cached_property
    def masks(self) -> Images:
        return Images.scan(self.folder / MASKS)

    def source(self, size: Size) -> Images:
        """The smallest copy that is at least as wide as `size`, or else the largest.

        A copy with fewer frames than another is half unpacked, and is passed over.
        """
        whole = [copy for copy in self.copies if len(copy) == max(map(len, self.copies))]
        if len(whole) == 1:
            return whole[0]
        whole.sort(key=lambda copy: copy.size[1])
        return next((copy for copy in whole if copy.size[1] >= size[1]), whole[-1])


def clips_under(root: Path) -> list[Clip]:
    """Every clip with frames in a folder of TACO's layout, whether a split lists it or not."""
    folders = sorted(root.glob("[!.]*/[!.]*/variant_scenario/[!.]*"))
    clips = [Clip(f"{folder.parts[-4]}/{folder.parts[-3]}/{folder.name}", folder) for folder in folders]
    if not (clips := [clip for clip in clips if clip.copies]):
        raise UserError(f"{root} holds no clips. They lie like town/scenario/variant_scenario/variant/{COPIES[1]}.")
    return clips


def source_sizes(clips: Sequence[Clip], size: Size) -> list[str]:
    """The stored sizes that frames of `size` come from, such as `256x768`, the commonest first."""
    counts = Counter("{}x{}".format(*clip.source(size).size) for clip in clips)
    return [name for name, _ in counts.most_common()]
