"""The interface that every dataset implements: its clips and labels, by split."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from road_aar.config.loading import DataSettings
from road_aar.data.clips import Clip, footage_of
from road_aar.data.datasets.published_results import PublishedResults
from road_aar.errors import UserError, listing
from road_aar.labels.space import TACO_LABELS, LabelSpace
from road_aar.storage.footage import Footage

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
SYNTHETIC_MARKER = "synthetic.json"  # the simulator writes this file into the datasets that it generates


@dataclass(frozen=True)
class Labels:
    """The labels of a list of clips: a multi-hot row of activities and an ego label for each clip."""

    activities: np.ndarray  # (clips, space.outputs) bool
    ego: np.ndarray  # (clips,) int64
    space: LabelSpace = field(default_factory=LabelSpace)

    @classmethod
    def from_names(cls, names: Sequence[Collection[str]], ego: Sequence[int], space: LabelSpace) -> Self:
        """Build labels from each clip's class names and each clip's ego label."""
        activities = np.zeros((len(names), len(space.outputs)), bool)
        for row, clip_classes in zip(activities, names, strict=True):
            row[space.columns(clip_classes)] = True
        return cls(activities, np.array(ego, np.int64), space)

    def of(self, classes: Sequence[str]) -> np.ndarray:
        """Return the label columns of these classes, as a bool array (clips, classes)."""
        return self.activities[:, self.space.columns(classes)]

    def frequencies(self, clips: int | None = None) -> dict[str, float]:
        """Return the fraction of clips that have each class. If `clips` is given, only the first that many count."""
        return dict(zip(self.space.outputs, self.activities[:clips].mean(0).tolist(), strict=True))


class LabelFile(NamedTuple):
    """The name and SHA-256 of a split's labels, which record what a metric was computed against."""

    name: str
    sha256: str

    @classmethod
    def of(cls, *paths: Path, name: str = "") -> Self:
        """Build a `LabelFile` by hashing the concatenated files. `name` defaults to their file names."""
        content = b"".join(path.read_bytes() for path in paths)
        return cls(name or " and ".join(path.name for path in paths), hashlib.sha256(content).hexdigest())

    @classmethod
    def of_text(cls, name: str, text: str) -> Self:
        """Build a `LabelFile` by hashing `text`, for labels that are in no file. `text` must change when they do."""
        return cls(name, hashlib.sha256(text.encode(errors="replace")).hexdigest())


class Dataset(ABC):
    """The base class of video datasets, which provide clips and labels by split.

    A listed clip whose frames are missing is an error, unless `skip_missing` is set.
    """

    label_space: LabelSpace = TACO_LABELS
    stretches_frames = False  # whether frames are resized to the model's input without keeping their aspect ratio
    # Whether an id names the same clip for every user, however that user's frames were scaled or compressed.
    has_published_ids = False
    title = "the author's own dataset"  # the name that a model card gives the dataset
    recipe = "quick"  # the built-in recipe that messages suggest for this dataset

    def __init__(self, root: Path, *, skip_missing: bool = False) -> None:
        self.root = root
        self.skip_missing = skip_missing
        self._listed: dict[str, list[Clip]] = {}
        self._footage: dict[str, list[Footage]] = {}
        self._warned_splits: set[str] = set()

    @abstractmethod
    def has_split(self, split: str) -> bool:
        """Return whether the dataset has this split (`train`, `val` or `test`)."""

    @abstractmethod
    def has_labels(self, split: str) -> bool:
        """Return whether labels are available for the split."""

    @abstractmethod
    def ids(self, split: str) -> list[str]:
        """Return the ids of all clips that the split lists, including those whose frames are missing."""

    @abstractmethod
    def label_file(self, split: str) -> LabelFile:
        """Return the name and hash that identify the split's labels."""

    @abstractmethod
    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        """Return the labels of these clips of the split, in the order of `ids`."""

    @abstractmethod
    def clip(self, clip_id: str) -> Clip:
        """Return the clip with this id, even if its frames are missing."""

    def labelled_ids(self, split: str) -> list[str]:
        """Return the ids of the split's clips that have labels, and are therefore scored. By default all do."""
        return self.ids(split)

    def published_metrics(self, precisions: Mapping[str, float | None]) -> dict[str, float]:
        """Return extra metrics, computed from each class's AP in the way that the dataset's paper does.

        By default there are none, because the published figure is the usual mAP.
        """
        return {}

    def published_results(self, split: str) -> PublishedResults | None:
        """Return the results that papers report on exactly this split, or None if there are none to compare with."""
        return None

    @property
    def has_submission(self) -> bool:
        """Return whether a submission file for the challenge can be made from the test split."""
        return self.has_split("test") and self.label_space.has_factors

    @property
    def scoring_split(self) -> str:
        """Return the split on which results are reported: `val`, or `test` if that is labelled and there is no val."""
        return "test" if not self.has_split("val") and self.has_labels("test") else "val"

    @property
    def settings(self) -> DataSettings:
        """Return the config values that the dataset dictates: its label space, and whether frames are stretched."""
        return DataSettings(self.label_space, self.stretches_frames)

    @property
    def synthetic(self) -> bool:
        """Return whether road-aar's simulator generated this dataset, as shown by its marker file."""
        return ((self.root if self.root.is_dir() else self.root.parent) / SYNTHETIC_MARKER).is_file()

    def listed(self, split: str) -> list[Clip]:
        """Return every clip that the split lists, including those whose frames are missing."""
        if split not in self._listed:
            self._listed[split] = [self.clip(clip_id) for clip_id in self.ids(split)]
        return self._listed[split]

    def footage(self, split: str) -> list[Footage]:
        """Return the `Footage` (content fingerprint and frame range) of each stored copy of the split's clips."""
        if split not in self._footage:
            self._footage[split] = footage_of(self.clips(split))
        return self._footage[split]

    def clips(self, split: str) -> list[Clip]:
        """Return the clips of the split that have frames.

        Missing clips raise `UserError`. With `skip_missing` they cause one warning instead, unless all are missing.
        """
        listed = self.listed(split)
        if not listed:
            raise UserError(f"The {split} split of {self.root} lists no clips.")
        missing = [clip for clip in listed if not clip.copies]
        if len(missing) == len(listed):
            raise UserError(
                f"None of the {len(listed)} {split} clips has all its frames under {self.root}. Check --data: "
                f"the first, {listed[0].id}, should be at {listed[0].path}, but {listed[0].why_missing}."
            )
        reasons = listing((f"{clip.id} {clip.why_missing}" for clip in missing), 3)
        summary = f"{len(missing)} of {len(listed)} {split} clips lack frames: {reasons}."
        consequence = "left out of training, and scored with each class's training frequency"
        if missing and not self.skip_missing:
            raise UserError(f"{summary} Restore them, or pass --skip-missing to have them {consequence}.")
        if missing and split not in self._warned_splits:
            self._warned_splits.add(split)
            log.warning("%s They are %s.", summary, consequence)
        return [clip for clip in listed if clip.copies]


class TrainTestDataset(Dataset):
    """The base class of nuScenes and OATS, which are public and have labelled train and test splits but no val split.

    Their frames are stretched to the model's input size, as in Action-slot, and they are not part of the challenge.
    """

    stretches_frames = True
    has_published_ids = True

    @property
    def has_submission(self) -> bool:
        return False

    def has_split(self, split: str) -> bool:
        return split in ("train", "test")

    def has_labels(self, split: str) -> bool:
        return self.has_split(split)
