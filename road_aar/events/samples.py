"""The samples of each dataset, in its published layout."""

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
from road_aar.events.readers import Dat, damaged, read_aedat, read_bin
from road_aar.storage.limits import MAX_STORED_SIDE, MAX_TABLE_BYTES, read_limited

log = logging.getLogger(__name__)

Size = tuple[int, int]
_MOST_STRAYS = 0.01  # of a sample's events
GESTURES = (
    "clap", "right_wave", "left_wave", "right_arm_clockwise", "right_arm_anticlockwise", "left_arm_clockwise",
    "left_arm_anticlockwise", "arm_roll", "air_drums", "air_guitar", "other",
)  # fmt: skip


@dataclass
class Sample:
    id: str
    path: Path
    sensor: Size | None  # None: the extent of its own events
    label: str = ""
    span: tuple[int, int] | None = None  # of a longer recording, in microseconds
    boxes: np.ndarray | None = None  # (n, 5): left, top, right and bottom on the sensor, and the class

    def frames(self, bins: int, size: Size) -> Tensor:
        """(bins, 2, height, width)."""
        if self.path.suffix.lower() == ".dat":
            events = Dat(self.path).events(self.span)
        else:
            events = _whole(self.path, self.path.stat().st_mtime_ns)
            if self.span:
                events = events.where((events.t >= self.span[0]) & (events.t < self.span[1]))
                if not len(events.t):
                    raise damaged(self.path, f"it has no events from {self.span[0]} to {self.span[1]}, as labelled")
        extent = (min(int(values.max(initial=0)) + 1, MAX_STORED_SIDE // 4) for values in (events.y, events.x))
        sensor = self.sensor or (next(extent), next(extent))
        events = _on_the_sensor(events, sensor, self.path)
        try:
            return resized(histogram(events, bins, sensor, None if self.boxes is None else self.span), size)
        except ValueError as error:
            raise UserError(f"{self.path} is damaged, or of another dataset: {error}.") from error


def _on_the_sensor(events: Events, sensor: Size, path: Path) -> Events:
    """Without a few stray events. Many are a sign of another sensor, and stay for the histogram to refuse."""
    outside = (events.y >= sensor[0]) | (events.x >= sensor[1])
    if not 0 < outside.sum() <= max(1, _MOST_STRAYS * len(outside)):
        return events
    _report_strays(path, int(outside.sum()))
    return events.where(~outside)


@cache
def _report_strays(path: Path, count: int) -> None:
    log.warning("%s: %d events of a sample lie outside the sensor, and are dropped.", path, count)


@lru_cache(maxsize=1)  # a DVS-Gesture recording holds a dozen samples in a row
def _whole(path: Path, changed: int) -> Events:
    return read_bin(path) if path.suffix.lower() == ".bin" else read_aedat(path)


def inside(folder: Path, *suffixes: str) -> list[Path]:
    """The files with these suffixes, or else the folders, in the order of their numbers. Hidden ones are left out."""
    paths = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    chosen = (path for path in paths if (path.name.lower().endswith(suffixes) if suffixes else path.is_dir()))
    return sorted(chosen, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def folders_under(root: Path, depth: int = 2) -> Iterator[Path]:
    """An archive may unpack into a folder or two of its own."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Check --data.")
    level = [root]
    for _ in range(depth):
        yield from level
        level = [folder for parent in level for folder in inside(parent)]
    yield from level


def _by_class(folder: Path | None, sensor: Size | None, *suffixes: str) -> list[list[Sample]]:
    return [
        [
            Sample(f"{each.parent.name}/{each.name}/{path.name}", path, sensor, each.name)
            for path in inside(each, *suffixes)
        ]
        for each in (inside(folder) if folder else [])
    ]


def _given_split(root: Path, split: str, sensor: Size | None, suffix: str) -> list[Sample]:
    folder = next((each for each in folders_under(root) if each.name.lower() in (split, f"n-cars_{split}")), None)
    return [sample for samples in _by_class(folder, sensor, suffix) for sample in samples]


def _nine_to_one(root: Path, split: str, sensor: Size, *suffixes: str) -> list[Sample]:
    """These have no published split. As is usual, the first 90% of each class train."""
    folders = (each for each in folders_under(root) if "annotation" not in each.name.lower())
    classes = next((found for each in folders if any(found := _by_class(each, sensor, *suffixes))), [])
    parts = [
        {"train": each[: len(each) * 9 // 10], "test": each[len(each) * 9 // 10 :]}.get(split, []) for each in classes
    ]
    return [sample for part in parts for sample in part]


def _gesture(root: Path, split: str) -> list[Sample]:
    name = f"trials_to_{split}.txt"
    folder = next((each for each in folders_under(root) if (each / name).is_file()), None)
    trials = [folder / Path(trial).name for trial in _text(folder / name).split()] if folder else []
    if missing := [path.name for path in trials if not path.is_file()]:
        raise UserError(f"{folder} lacks {listing(missing)}, which {name} lists.")
    samples = []
    for path in trials:
        labels = path.with_name(f"{path.stem}_labels.csv")
        for number, row in enumerate(csv.reader(io.StringIO(_text(labels), newline="")), start=1):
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


def _text(path: Path) -> str:
    return read_limited(path, MAX_TABLE_BYTES).decode("utf-8-sig", "replace")


# How to list a split, and where a user should have its files.
CLASSIFICATION: dict[str, tuple[Callable[[Path, str], list[Sample]], str]] = {
    "nmnist": (lambda root, split: _given_split(root, split, (34, 34), ".bin"), "train/5/1.bin"),
    "ncars": (lambda root, split: _given_split(root, split, None, ".dat"), "n-cars_train/cars/obj_1_td.dat"),
    "ncaltech101": (lambda root, split: _nine_to_one(root, split, (180, 240), ".bin"), "accordion/image_0001.bin"),
    "cifar10_dvs": (
        lambda root, split: _nine_to_one(root, split, (128, 128), ".aedat", ".aedat4"),
        "airplane/cifar10_airplane_0.aedat",
    ),
    "dvs_gesture": (_gesture, "user01_led.aedat, beside trials_to_train.txt"),
}
