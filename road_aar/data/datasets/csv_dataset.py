"""A dataset of the user's own clips, listed in a CSV file."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from road_aar.data.clips import Clip, TimedClip
from road_aar.data.datasets.base import Dataset, LabelFile, Labels
from road_aar.data.datasets.csv_rows import Row, read_manifest
from road_aar.data.datasets.labels_file import find_labels_file, read_labels_file
from road_aar.data.readers.base import FPS
from road_aar.errors import UserError, listing
from road_aar.labels.space import NO_EGO, TACO_LABELS
from road_aar.storage.files import user_path

# A row without start and end is refused if it lasts over _MAX_CLIP_SECONDS. It is also refused if it lasts over
# _LONG_CLIP_SECONDS and is over _LONG_CLIP_RATIO times as long as the lower quartile of its split.
_LONG_CLIP_SECONDS, _LONG_CLIP_RATIO, _MAX_CLIP_SECONDS = 30, 5, 300


class CsvDataset(Dataset):
    """A dataset whose clips, splits and labels are the rows of the CSV file `root`.

    A clip's id is its path as written in the CSV, followed by the times if the row has any: `drive.mp4@12.5-16`. The
    classes are those of a labels.yaml beside the CSV, or else the atomic activities that occur in the CSV.
    """

    def __init__(self, root: Path, *, skip_missing: bool = False) -> None:
        super().__init__(root, skip_missing=skip_missing)
        self._whole_clips: dict[tuple[object, ...], Clip] = {}
        rows_by_clip: dict[tuple[str, object], Row] = {}
        labels_file = find_labels_file(root.parent)
        declared_space = read_labels_file(labels_file) if labels_file else None
        for row in read_manifest(root, declared_space):
            # Rows for the same clip are merged, however its path is spelled.
            first = rows_by_clip.setdefault((os.path.realpath(self._resolve(row.path)), row.span), row)
            for key, unset in (("split", None), ("ego", NO_EGO), ("masks", ""), ("fps", None)):
                if getattr(first, key) == unset:
                    setattr(first, key, getattr(row, key))
                if getattr(row, key) not in (unset, getattr(first, key)):
                    raise UserError(f"{root}: rows {first.number} and {row.number} are one clip, but differ in {key}.")
            first.activities |= row.activities
        self._rows = {_clip_id(row): row for row in rows_by_clip.values()}
        used_classes = {name for row in self._rows.values() for name in row.activities}
        self.label_space = declared_space or TACO_LABELS.restricted_to(used_classes or TACO_LABELS.classes)
        if not self.label_space.has_factors and all(row.ego == NO_EGO for row in self._rows.values()):
            self.label_space = replace(self.label_space, ego_classes=[])
        if self.synthetic:
            self.recipe = "demo"

    def has_split(self, split: str) -> bool:
        return any(row.split == split for row in self._rows.values())

    def has_labels(self, split: str) -> bool:
        """Return whether any row of the split lists an activity."""
        return any(row.split == split and row.activities for row in self._rows.values())

    def ids(self, split: str) -> list[str]:
        if not self.has_split(split):
            raise UserError(f"{self.root} has no {split} clips. Put {split} in the split column of some rows.")
        return [clip_id for clip_id, row in self._rows.items() if row.split == split]

    def label_file(self, split: str) -> LabelFile:
        """Return the name and hash of the CSV file. Raise `UserError` if the split has no labels."""
        self._require_labels(split)
        return LabelFile.of(self.root)

    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        self._require_labels(split)
        rows = [self._rows[clip_id] for clip_id in ids]
        return Labels.from_names([row.activities for row in rows], [row.ego for row in rows], self.label_space)

    def _require_labels(self, split: str) -> None:
        if not self.has_labels(split):
            raise UserError(f"No {split} row of {self.root} has an activity, so the split has no labels.")

    def clip(self, clip_id: str) -> Clip:
        """Return the clip with this id, which is a `TimedClip` if its row has a start or an end."""
        row = self._rows[clip_id]
        masks = self._resolve(row.masks) if row.masks else None
        if masks and not masks.is_dir():
            raise UserError(f"{self.root}: row {row.number}: there is no folder of masks {masks}.")
        whole = Clip(clip_id, self._resolve(row.path), row.fps or FPS, masks, id_is_path=True)
        if not row.span:
            return whole
        return TimedClip(clip_id, self._whole_clips.setdefault((whole.path, whole.fps, masks), whole), *row.span)

    def clips(self, split: str) -> list[Clip]:
        """Return the clips of the split that have frames.

        A long recording that is listed as one clip raises `UserError`, because a window of a few frames would miss
        its activities.
        """
        clips = super().clips(split)
        seconds = {clip.id: float(clip.copies[0].times[-1]) for clip in clips}
        lower_quartile = np.quantile(list(seconds.values()), 0.25, method="lower")
        limit = min(_MAX_CLIP_SECONDS, max(_LONG_CLIP_SECONDS, _LONG_CLIP_RATIO * lower_quartile))
        if too_long := [
            f"{clip_id} ({length:.0f} s)"
            for clip_id, length in seconds.items()
            if length > limit and not self._rows[clip_id].span
        ]:
            raise UserError(
                f"{self.root}: {listing(too_long, 3)} would be one clip each, but a clip is a few seconds at one "
                "junction. Add the columns start and end, and give each stretch a row."
            )
        return clips

    def _resolve(self, text: str) -> Path:
        """Return the path that a CSV cell names. A relative path starts from the CSV's folder.

        Both Unicode normal forms are tried, because macOS stores accented letters in another form than they are
        typed in.
        """
        forms = [text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]
        candidates = [self.root.parent / user_path(_with_forward_slashes(form)) for form in forms]
        return next((path for path in candidates if path.exists()), candidates[0])


def _with_forward_slashes(text: str) -> Path:
    """Return `text` as a path, treating Windows backslashes as separators."""
    return Path(text.replace("\\", "/"))


def _clip_id(row: Row) -> str:
    """Return a row's clip id: its normalised path, followed by `@start-end` if it has a time range."""
    times = f"@{row.span[0]:.12g}-{row.span[1]:.12g}".removesuffix("inf") if row.span else ""
    return unicodedata.normalize("NFC", _with_forward_slashes(row.path).as_posix()) + times
