"""A user's own clips, listed in a CSV."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from road_aar.data.clips import Clip
from road_aar.data.datasets.base import Dataset, Labels
from road_aar.data.datasets.csv_rows import Row, read_manifest
from road_aar.data.readers.base import FPS
from road_aar.errors import UserError
from road_aar.labels.atomic_activities import CLASSES, NO_EGO
from road_aar.storage.files import user_path


class CsvDataset(Dataset):
    """A clip's id is its path as the CSV has it. The dataset's classes are those that the CSV names."""

    def __init__(self, root: Path, *, skip_missing: bool = False) -> None:
        super().__init__(root, skip_missing=skip_missing)
        by_place: dict[str, Row] = {}
        for row in read_manifest(root):
            # Rows for one clip add up, however its path is spelled.
            first = by_place.setdefault(os.path.realpath(self._place(row.path)), row)
            for key, unset in (("split", None), ("ego", NO_EGO), ("masks", ""), ("fps", None)):
                if getattr(first, key) == unset:
                    setattr(first, key, getattr(row, key))
                if getattr(row, key) not in (unset, getattr(first, key)):
                    raise UserError(f"{root}: rows {first.number} and {row.number} are one clip, but differ in {key}.")
            first.activities |= row.activities
        self._rows = {unicodedata.normalize("NFC", _plain(row.path).as_posix()): row for row in by_place.values()}
        named = {name for row in self._rows.values() for name in row.activities}
        self.classes = tuple(name for name in CLASSES if name in named) or CLASSES

    def has_split(self, split: str) -> bool:
        return any(row.split == split for row in self._rows.values())

    def has_labels(self, split: str) -> bool:
        return any(row.split == split and row.activities for row in self._rows.values())

    def ids(self, split: str) -> list[str]:
        if not self.has_split(split):
            raise UserError(f"{self.root} has no {split} clips. Put {split} in the split column of some rows.")
        return [clip_id for clip_id, row in self._rows.items() if row.split == split]

    def label_file(self, split: str) -> Path:
        if not self.has_labels(split):
            raise UserError(f"No {split} row of {self.root} has an activity, so the split has no labels.")
        return self.root

    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        self.label_file(split)
        rows = [self._rows[clip_id] for clip_id in ids]
        return Labels(
            np.array([[name in row.activities for name in CLASSES] for row in rows]),
            np.array([row.ego for row in rows], np.int64),
        )

    def clip(self, clip_id: str) -> Clip:
        row = self._rows[clip_id]
        masks = self._place(row.masks) if row.masks else None
        if masks and not masks.is_dir():
            raise UserError(f"{self.root}: row {row.number}: there is no folder of masks {masks}.")
        return Clip(clip_id, self._place(row.path), row.fps or FPS, masks)

    def _place(self, text: str) -> Path:
        """From the CSV's folder. macOS stores accents in another form than they are typed in."""
        forms = [text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]
        places = [self.root.parent / user_path(_plain(form)) for form in forms]
        return next((place for place in places if place.exists()), places[0])


def _plain(text: str) -> Path:
    return Path(text.replace("\\", "/"))
