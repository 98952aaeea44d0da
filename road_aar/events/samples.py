"""Event samples, and the functions that list them for each classification dataset in its published layout."""

import csv
import io
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from torch import Tensor

from road_aar.errors import UserError, listing
from road_aar.events.histogram import Events, histogram, resized
from road_aar.events.readers import Dat, damaged_error, read_aedat, read_bin
from road_aar.storage.limits import MAX_STORED_SIDE, MAX_TABLE_BYTES, read_limited

log = logging.getLogger(__name__)

Size = tuple[int, int]
_MAX_STRAY_SHARE = 0.01  # the share of a sample's events that may lie outside the sensor
GESTURES = (
    "clap", "right_wave", "left_wave", "right_arm_clockwise", "right_arm_anticlockwise", "left_arm_clockwise",
    "left_arm_anticlockwise", "arm_roll", "air_drums", "air_guitar", "other",
)  # fmt: skip


@dataclass
class Sample:
    """One example of an event dataset: a recording or a time span of one, with its class label or its boxes."""

    id: str
    path: Path
    sensor: Size | None  # height and width; if None, they are inferred from the sample's events
    label: str = ""
    span: tuple[int, int] | None = None  # the start and end within a longer recording, in microseconds
    boxes: np.ndarray | None = None  # (n, 5): left, top, right and bottom in sensor pixels, and the class

    def frames(self, bins: int, size: Size) -> Tensor:
        """Read the sample's events, and return their histogram resized to `size`: (bins, 2, height, width)."""
        if self.path.suffix.lower() == ".dat":
            events = Dat(self.path).events(self.span)
        else:
            events = _read_recording(self.path, self.path.stat().st_mtime_ns)
            if self.span:
                events = events.where((events.t >= self.span[0]) & (events.t < self.span[1]))
                if not len(events.t):
                    raise damaged_error(
                        self.path, f"it has no events from {self.span[0]} to {self.span[1]}, as labelled"
                    )
        extent = (min(int(values.max(initial=0)) + 1, MAX_STORED_SIDE // 4) for values in (events.y, events.x))
        sensor = self.sensor or (next(extent), next(extent))
        events = _drop_stray_events(events, sensor, self.path)
        try:
            return resized(histogram(events, bins, sensor, None if self.boxes is None else self.span), size)
        except ValueError as error:
            raise UserError(f"{self.path} is damaged, or of another dataset: {error}.") from error


def _drop_stray_events(events: Events, sensor: Size, path: Path) -> Events:
    """Return the events without those that lie outside the sensor, provided that there are only a few of them.

    Up to 1%, or a single event, are dropped with a warning. More suggest a different sensor, so the events are then
    returned unchanged, and `histogram` rejects them.
    """
    outside = (events.y >= sensor[0]) | (events.x >= sensor[1])
    if not 0 < outside.sum() <= max(1, _MAX_STRAY_SHARE * len(outside)):
        return events
    _report_strays(path, int(outside.sum()))
    return events.where(~outside)


@cache
def _report_strays(path: Path, count: int) -> None:
    """Log a warning about dropped events, only once for each file and count."""
    log.warning("%s: %d events of a sample lie outside the sensor, and are dropped.", path, count)


@lru_cache(maxsize=1)  # A DVS-Gesture recording holds a dozen consecutive samples.
def _read_recording(path: Path, mtime_ns: int) -> Events:
    """Read all events of a `.bin` or AEDAT file. `mtime_ns` is in the cache key so that a changed file is reread."""
    return read_bin(path) if path.suffix.lower() == ".bin" else read_aedat(path)


def sorted_entries(folder: Path, *suffixes: str) -> list[Path]:
    """List a folder's files that end in one of `suffixes` or, with no suffixes, its subfolders.

    The order is natural, so 2 comes before 10. Hidden entries and `__MACOSX` are skipped.
    """
    paths = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    chosen = (path for path in paths if (path.name.lower().endswith(suffixes) if suffixes else path.is_dir()))
    return sorted(chosen, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def folders_under(root: Path, depth: int = 2) -> Iterator[Path]:
    """Yield `root` and its subfolders down to `depth` levels, breadth first.

    Datasets are searched for in this way because an archive may unpack into a folder or two of its own.
    """
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Check --data.")
    level = [root]
    for _ in range(depth):
        yield from level
        level = [folder for parent in level for folder in sorted_entries(parent)]
    yield from level


def _samples_by_class(folder: Path | None, sensor: Size | None, *suffixes: str) -> list[list[Sample]]:
    """Return a list of samples for each subfolder of `folder`, labelled with the subfolder's name.

    Each file with one of `suffixes` is a sample. If `folder` is None, the result is empty.
    """
    return [
        [
            Sample(f"{each.parent.name}/{each.name}/{path.name}", path, sensor, each.name)
            for path in sorted_entries(each, *suffixes)
        ]
        for each in (sorted_entries(folder) if folder else [])
    ]


def _list_published_split(root: Path, split: str, sensor: Size | None, suffix: str) -> list[Sample]:
    """List a split's samples for a dataset that has a folder per split, with a subfolder per class."""
    folder = next((each for each in folders_under(root) if each.name.lower() in (split, f"n-cars_{split}")), None)
    return [sample for samples in _samples_by_class(folder, sensor, suffix) for sample in samples]


def _list_90_10_split(root: Path, split: str, sensor: Size, *suffixes: str) -> list[Sample]:
    """List a split's samples for a dataset that has a folder per class and no published split.

    As is usual, the first 90% of each class are `train` and the rest are `test`. Any other split is empty.
    """
    folders = (each for each in folders_under(root) if "annotation" not in each.name.lower())
    classes = next((found for each in folders if any(found := _samples_by_class(each, sensor, *suffixes))), [])
    parts = [
        {"train": each[: len(each) * 9 // 10], "test": each[len(each) * 9 // 10 :]}.get(split, []) for each in classes
    ]
    return [sample for part in parts for sample in part]


def _list_gestures(root: Path, split: str) -> list[Sample]:
    """List a split's DVS-Gesture samples: one for each labelled span of the recordings in `trials_to_SPLIT.txt`."""
    name = f"trials_to_{split}.txt"
    folder = next((each for each in folders_under(root) if (each / name).is_file()), None)
    trials = [folder / Path(trial).name for trial in _read_text(folder / name).split()] if folder else []
    if missing := [path.name for path in trials if not path.is_file()]:
        raise UserError(f"{folder} lacks {listing(missing)}, which {name} lists.")
    samples = []
    for path in trials:
        labels = path.with_name(f"{path.stem}_labels.csv")
        for number, row in enumerate(csv.reader(io.StringIO(_read_text(labels), newline="")), start=1):
            cells = [cell.strip() for cell in row if cell.strip()]
            if cells and cells[0].lower() != "class":
                if (
                    len(cells) != 3
                    or not all(re.fullmatch(r"[0-9]{1,18}", cell) for cell in cells)
                    or not 1 <= int(cells[0]) <= 11
                ):
                    raise UserError(
                        f"{labels}: row {number} must be a class from 1 to 11, a start and an end, between commas."
                    )
                kind, start, end = map(int, cells)
                samples.append(Sample(f"{path.name}@{start}", path, (128, 128), GESTURES[kind - 1], (start, end)))
    return samples


def _read_text(path: Path) -> str:
    """Read a size-limited text file as UTF-8, dropping a byte order mark and replacing invalid bytes."""
    return read_limited(path, MAX_TABLE_BYTES).decode("utf-8-sig", "replace")


# For each classification dataset: the function that lists a split, and an example of its layout for error messages.
CLASSIFICATION: dict[str, tuple[Callable[[Path, str], list[Sample]], str]] = {
    "nmnist": (lambda root, split: _list_published_split(root, split, (34, 34), ".bin"), "train/5/1.bin"),
    "ncars": (lambda root, split: _list_published_split(root, split, None, ".dat"), "n-cars_train/cars/obj_1_td.dat"),
    "ncaltech101": (lambda root, split: _list_90_10_split(root, split, (180, 240), ".bin"), "accordion/image_0001.bin"),
    "cifar10_dvs": (
        lambda root, split: _list_90_10_split(root, split, (128, 128), ".aedat", ".aedat4"),
        "airplane/cifar10_airplane_0.aedat",
    ),
    "dvs_gesture": (_list_gestures, "user01_led.aedat, beside trials_to_train.txt"),
}
