"""Honda's OATS dataset, in the layout that Action-slot's code reads. See docs/data.md."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from road_aar.data.clips import SegmentedClip
from road_aar.data.datasets.base import LabelFile, Labels, TrainTestDataset
from road_aar.data.datasets.published_results import PublishedResults, on_oats
from road_aar.data.readers.base import Source
from road_aar.data.readers.images import Images
from road_aar.errors import UserError, listing, suggestion
from road_aar.labels.space import NO_EGO, LabelSpace, in_standard_order
from road_aar.storage.files import read_text

FOLDS = ("s1", "s2", "s3")
# The annotation files refer to these classes by their position here, counted from 1.
CLASSES = (
    *("Z1-Z3:C+", "C1-C2:P+", "C2-C1:P", "Z3-Z1:C", "Z2-Z1:C", "C4-C3:P", "Z1-Z3:C", "Z1-Z2:C", "Z2-Z4:C"),
    *("Z4-Z2:C", "Z3-Z4:C", "C2-C3:P", "Z4-Z1:C", "C3-C4:P", "Z1-Z4:C", "Z2-Z3:C", "C1-C2:P", "C2-C3:P+"),
    *("C3-C2:P", "C3-C4:P+", "C4-C3:P+", "C1-C4:P", "C3-C2:P+", "Z3-Z2:C", "Z3-Z1:K", "Z4-Z3:C", "C1-C4:P+"),
    *("Z4-Z2:C+", "C4-C1:P+", "C2-C1:P+", "Z3-Z1:C+", "C4-C1:P", "Z2-Z4:K", "Z2-Z4:C+", "Z1-Z3:K"),
)
_COPY_FOLDERS = ("downsampled_224", "downsampled_256x768", "images")
_MASK_SIZES = ("32x96", "28x28")
_FPS = 10.0


def is_oats(root: Path) -> bool:
    """Return whether `root` has OATS' layout: an `annotations` folder and a folder of images."""
    return (root / "annotations").is_dir() and any((root / copy).is_dir() for copy in _COPY_FOLDERS)


class OatsClip(SegmentedClip):
    """An OATS clip, whose frames may be stored at up to three resolutions."""

    def __init__(self, clip_id: str, root: Path) -> None:
        super().__init__(clip_id, root / "images" / clip_id, _FPS)
        self.root = root

    @cached_property
    def copies(self) -> list[Source]:
        """Return a stretched source for each stored resolution that has every frame of the clip."""
        return [copy.framed(stretch=True) for copy in self._scanned_copies if not self._missing_frames(copy)]

    @cached_property
    def masks(self) -> Images:
        """Return the clip's segmentation images, from whichever of the two mask folders has more of them."""
        found = [Images.scan(self.path.with_name(f"{self.id}_segmentation_{size}")) for size in _MASK_SIZES]
        return max(found, key=len)

    @property
    def why_missing(self) -> str:
        """Return a phrase that names the frames missing from the most complete copy, or says that no copy exists."""
        if not self._scanned_copies:
            return super().why_missing
        fullest = max(self._scanned_copies, key=len)
        return f"lacks frame {listing(self._missing_frames(fullest))} in {fullest.folder}"

    @cached_property
    def _scanned_copies(self) -> list[Images]:
        """Return the images of each stored resolution that has any frames, complete or not."""
        return [copy for name in _COPY_FOLDERS if (copy := Images.scan(self.root / name / self.id, self.fps))]

    def _missing_frames(self, copy: Images) -> list[int]:
        """Return the first few frame numbers that `copy` lacks, within the range that all copies together span."""
        first, last = (
            min(each.numbers[0] for each in self._scanned_copies),
            max(each.numbers[-1] for each in self._scanned_copies),
        )
        return [number for number in range(first, min(last, first + len(copy) + 5) + 1) if number not in copy.names]


class OatsDataset(TrainTestDataset):
    """The OATS dataset, with `fold` as the test split and the other two folds as train. Ids look like `scenario_17`."""

    label_space = LabelSpace(in_standard_order(CLASSES), ego_classes=[])
    title = "OATS"
    recipe = "oats"

    def __init__(self, root: Path, fold: str, splits_folder: Path | None = None, *, skip_missing: bool = False) -> None:
        super().__init__(root, skip_missing=skip_missing)
        if fold not in FOLDS:
            raise UserError(f"--fold cannot be {fold}. {suggestion(fold, FOLDS)}")
        self.fold, self.splits_folder = fold, splits_folder or root / "splits"

    def published_results(self, split: str) -> PublishedResults | None:
        return on_oats(self.fold) if split == "test" else None

    def ids(self, split: str) -> list[str]:
        if not self.has_split(split):
            raise UserError(f"OATS has no {split} split. Its splits are train and test, which --fold chooses.")
        return [each for fold, ids in self._folds.items() if (fold == self.fold) == (split == "test") for each in ids]

    def label_file(self, split: str) -> LabelFile:
        """Return one hash over the annotation files of all clips in the split, named after their folds."""
        folds = self.fold if split == "test" else " and ".join(fold for fold in FOLDS if fold != self.fold)
        return LabelFile.of(*map(self._annotation_path, self.ids(split)), name=f"the annotations of {folds}")

    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        return Labels.from_names([self._classes_of(each) for each in ids], [NO_EGO] * len(ids), self.label_space)

    def clip(self, clip_id: str) -> OatsClip:
        return OatsClip(clip_id, self.root)

    @cached_property
    def _folds(self) -> dict[str, list[str]]:
        """Return the clip ids of each fold. A clip that is listed twice raises `UserError`."""
        folds = {fold: _read_fold(self.splits_folder / f"{fold}.txt") for fold in FOLDS}
        counts = Counter(clip_id for ids in folds.values() for clip_id in ids)
        if repeated := [clip_id for clip_id, count in counts.items() if count > 1]:
            raise UserError(f"The folds in {self.splits_folder} list these clips more than once: {listing(repeated)}.")
        return folds

    def _annotation_path(self, clip_id: str) -> Path:
        """Return the path of the clip's `.npy` label file. Raise `UserError` if it does not exist."""
        path = self.root / "annotations" / f"{clip_id}.npy"
        if not path.is_file():
            raise UserError(f"{clip_id} has no labels: there is no {path}. Restore it, or take the clip off its fold.")
        return path

    def _classes_of(self, clip_id: str) -> list[str]:
        """Read the clip's annotation file, and return the names of its activities."""
        path = self._annotation_path(clip_id)
        try:
            numbers = np.load(path, allow_pickle=False).astype(float)
        except (ValueError, EOFError, AttributeError, MemoryError) as error:
            raise UserError(f"{path} is damaged, or is not an array of numbers ({error}). Restore it.") from error
        if numbers.ndim > 1 or not np.isin(numbers, range(1, len(CLASSES) + 1)).all():
            raise UserError(
                f"{path} must list class numbers from 1 to {len(CLASSES)}, but has {listing(numbers.flat)}."
            )
        return [CLASSES[int(number) - 1] for number in numbers.flat]


def _read_fold(path: Path) -> list[str]:
    """Return the clip ids in a fold's text file, each in the form `scenario_17`."""
    if not path.is_file():
        raise UserError(f"There is no {path}. OATS needs s1.txt, s2.txt and s3.txt there, or in --splits.")
    words = [word.removeprefix("scenario_") for word in read_text(path).split()]
    if not words or not all(re.fullmatch(r"[\w-]+", word) for word in words):
        raise UserError(f"{path} must list clip ids such as 17, one to a line.")
    return [f"scenario_{word}" for word in words]
