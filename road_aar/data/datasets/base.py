"""What every kind of dataset offers: clips and labels, by split."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from road_aar.data.clips import Clip
from road_aar.errors import UserError, listing
from road_aar.labels.atomic_activities import CLASSES, COLUMN

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
SYNTHETIC_MARKER = "synthetic.json"


@dataclass(frozen=True)
class Labels:
    activities: np.ndarray  # (clips, 64) bool
    ego: np.ndarray  # (clips,) int64

    def of(self, classes: Sequence[str]) -> np.ndarray:
        return self.activities[:, [COLUMN[name] for name in classes]]


class Dataset(ABC):
    """Listed clips that have no frames are an error unless `skip_missing` is set."""

    classes: tuple[str, ...] = CLASSES  # those that it labels

    def __init__(self, root: Path, *, skip_missing: bool = False) -> None:
        self.root = root
        self.skip_missing = skip_missing
        self._listed: dict[str, list[Clip]] = {}
        self._reported: set[str] = set()

    @abstractmethod
    def has_split(self, split: str) -> bool: ...

    @abstractmethod
    def has_labels(self, split: str) -> bool: ...

    @abstractmethod
    def ids(self, split: str) -> list[str]: ...

    @abstractmethod
    def label_file(self, split: str) -> Path: ...

    @abstractmethod
    def labels(self, split: str, ids: Sequence[str]) -> Labels: ...

    @abstractmethod
    def clip(self, clip_id: str) -> Clip: ...

    @property
    def synthetic(self) -> bool:
        return ((self.root if self.root.is_dir() else self.root.parent) / SYNTHETIC_MARKER).is_file()

    def listed(self, split: str) -> list[Clip]:
        """Every clip of the split, with frames or not."""
        if split not in self._listed:
            self._listed[split] = [self.clip(clip_id) for clip_id in self.ids(split)]
        return self._listed[split]

    def clips(self, split: str) -> list[Clip]:
        """The clips of the split that have frames."""
        listed = self.listed(split)
        missing = [clip.id for clip in listed if not clip.copies]
        if len(missing) == len(listed):
            raise UserError(
                f"None of the {len(listed)} {split} clips has frames under {self.root}. Check --data: "
                f"the first should be at {listed[0].path}."
            )
        summary = f"{len(missing)} of {len(listed)} {split} clips have no frames: {listing(missing)}."
        way_on = "left out of training, and scored with each class's training frequency"
        if missing and not self.skip_missing:
            raise UserError(f"{summary} Restore them, or pass --skip-missing to have them {way_on}.")
        if missing and split not in self._reported:
            self._reported.add(split)
            log.warning("%s They are %s.", summary, way_on)
        return [clip for clip in listed if clip.copies]
