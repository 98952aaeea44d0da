"""A dataset in TACO's layout. Nothing is read until a split is asked for."""

import logging
from collections.abc import Sequence
from pathlib import Path

from road_aar.data import splits
from road_aar.data.clips import COPIES, Clip, clip_folder
from road_aar.data.splits import Labels
from road_aar.errors import UserError, listing

log = logging.getLogger(__name__)

SYNTHETIC_MARKER = "synthetic.json"


class Dataset:
    """Clips under `root`, with split files in `splits_folder` (by default `root`).

    Listed clips that have no frames are an error unless `skip_missing` is set.
    """

    def __init__(self, root: Path, splits_folder: Path | None = None, *, skip_missing: bool = False) -> None:
        self.root = root
        self.splits_folder = splits_folder
        self.skip_missing = skip_missing
        self._listed: dict[str, list[Clip]] = {}
        self._reported: set[str] = set()

    @property
    def synthetic(self) -> bool:
        return (self.root / SYNTHETIC_MARKER).is_file()

    def split_file(self, name: str) -> Path:
        folder = self.splits_folder or self.root
        option = "--splits" if self.splits_folder else "--data"
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Check {option}.")
        if (folder / name).is_file():
            return folder / name
        if self._has_official(name):
            return splits.official_file(name, self.root)
        raise UserError(f"{folder} has no {name}. Check {option}; --splits names the folder of the split files.")

    def has(self, name: str) -> bool:
        """Whether `split_file` has somewhere to get this file from."""
        return ((self.splits_folder or self.root) / name).is_file() or self._has_official(name)

    def _has_official(self, name: str) -> bool:
        if self.splits_folder or name not in splits.OFFICIAL_SHA256:
            return False
        return self.root.is_dir() and splits.is_taco_download(self.root)

    def ids(self, split: str) -> list[str]:
        return splits.read_ids(self.split_file(splits.ids_name(split)))

    def label_file(self, split: str) -> Path:
        if split == "test" and not self.has(splits.labels_name(split)):
            raise UserError("The test split has no labels. Use --split val, or `submit` for the challenge.")
        return self.split_file(splits.labels_name(split))

    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        return splits.read_labels(self.label_file(split), ids)

    def listed(self, split: str) -> list[Clip]:
        """Every clip of the split, with frames or not."""
        if split not in self._listed:
            self._listed[split] = [Clip(clip_id, clip_folder(self.root, clip_id)) for clip_id in self.ids(split)]
        return self._listed[split]

    def clips(self, split: str) -> list[Clip]:
        """The clips of the split that have frames."""
        listed = self.listed(split)
        missing = [clip.id for clip in listed if not clip.copies]
        if len(missing) == len(listed):
            raise UserError(
                f"None of the {len(listed)} {split} clips has frames under {self.root}. Check --data: "
                f"the first should be in {listed[0].folder / COPIES[0]} or {COPIES[1]}."
            )
        summary = f"{len(missing)} of {len(listed)} {split} clips have no frames: {listing(missing)}."
        way_on = "left out of training, and scored with each class's training frequency"
        if missing and not self.skip_missing:
            raise UserError(f"{summary} Restore them, or pass --skip-missing to have them {way_on}.")
        if missing and split not in self._reported:
            self._reported.add(split)
            log.warning("%s They are %s.", summary, way_on)
        return [clip for clip in listed if clip.copies]
