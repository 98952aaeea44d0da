"""TACO, and other datasets in its layout. No split file is read until its split is asked for."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from road_aar.data.clips import Clip, clip_folder
from road_aar.data.datasets import taco_files
from road_aar.data.datasets.base import SYNTHETIC_MARKER, Dataset, LabelFile, Labels
from road_aar.data.datasets.published_files import ACTION_SLOT, TACO_LABEL_RELEASES, fetch, is_published, sha256
from road_aar.data.datasets.published_results import TACO_TEST, TACO_VAL, PublishedResults
from road_aar.data.readers.base import FPS
from road_aar.errors import UserError, suggestion
from road_aar.storage.files import read_record

SCENE_SECONDS = 3.6  # the duration of a synthetic clip, however many frames it has
_TACO_TOWN = re.compile(r"(ap|runner)_Town\w+|(non-)?interactive")
_SPLIT_FILES = [*(name for name in ACTION_SLOT.checksums if name.startswith("taco")), taco_files.labels_name("test")]


class TacoDataset(Dataset):
    """A dataset in TACO's layout, with clips under `root` and split files in `splits_folder` (by default `root`).

    `label_release` names a later release of TACO's labels, whose files then take precedence over any others.
    """

    def __init__(
        self,
        root: Path,
        splits_folder: Path | None = None,
        *,
        label_release: str | None = None,
        skip_missing: bool = False,
    ) -> None:
        super().__init__(root, skip_missing=skip_missing)
        if label_release and label_release not in TACO_LABEL_RELEASES:
            raise UserError(f"--labels cannot be {label_release}. {suggestion(label_release, TACO_LABEL_RELEASES)}")
        self.splits_folder = splits_folder
        self._release = TACO_LABEL_RELEASES.get(label_release or "")
        self.recipe = "demo" if self.synthetic else "paper"
        self._has_towns = root.is_dir() and any(_TACO_TOWN.fullmatch(path.name) for path in root.iterdir())
        self.has_published_ids = self._has_towns and not self.synthetic
        if self.has_published_ids:
            self.title = "TACO"

    def has_split(self, split: str) -> bool:
        """Return whether the split's id list is on disk or can be downloaded."""
        return self._is_available(taco_files.ids_name(split))

    def has_labels(self, split: str) -> bool:
        """Return whether the split's label file is on disk or can be downloaded."""
        return self._is_available(taco_files.labels_name(split))

    def ids(self, split: str) -> list[str]:
        return taco_files.read_ids(self.split_file(taco_files.ids_name(split)))

    def labelled_ids(self, split: str) -> list[str]:
        """Return the ids of the split's clips that have labels. TACO's test labels omit 48 of the listed ids."""
        if split != "test":
            return self.ids(split)
        path = self._label_path(split)
        table = taco_files.read_label_table(path)
        if not (ids := [clip_id for clip_id in self.ids(split) if clip_id in table]):
            raise UserError(f"{path} labels none of the test clips of {self.root}.")
        return ids

    def label_file(self, split: str) -> LabelFile:
        return LabelFile.of(self._label_path(split))

    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        return taco_files.read_labels(self._label_path(split), ids)

    def clip(self, clip_id: str) -> Clip:
        return Clip(clip_id, clip_folder(self.root, clip_id), self._fps)

    def published_results(self, split: str) -> PublishedResults | None:
        """Return the papers' results for the split, or None unless it is TACO's official val or test split."""
        if not (self.has_published_ids and is_published(self.split_file(taco_files.ids_name(split)))):
            return None
        return {"test": TACO_TEST, "val": TACO_VAL}.get(split)

    def split_file(self, name: str) -> Path:
        """Return the path of the id list or label file called `name`, downloading it if needed and allowed.

        A file of the chosen label release comes first, then a local file, and then the official download. If there
        is none, raise `UserError`.
        """
        folder = self.splits_folder or self.root
        option = "--splits" if self.splits_folder else "--data"
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Check {option}.")
        local = self._local_files(name)
        if self._release and name in self._release.checksums:
            wanted = self._release.checksums[name]
            matching = next((path for path in local if sha256(path) == wanted), None)
            return matching or fetch(self._release, name, self.root)
        if local:
            return local[0]
        if self._can_fetch(name):
            return fetch(ACTION_SLOT, name, self.root)
        raise UserError(
            f"{folder} has no {name}. Check {option}: it names the folder of TACO, nuScenes or OATS, or your own CSV "
            "file, and --splits the folder of the split files."
        )

    def _label_path(self, split: str) -> Path:
        """Return the path of the split's label file. Raise `UserError` if there is none."""
        if split == "test" and not self.has_labels(split):
            raise UserError(
                "The test split has no labels. Use --split val, `submit` for the challenge, or for TACO --labels 2026."
            )
        return self.split_file(taco_files.labels_name(split))

    @cached_property
    def _fps(self) -> float:
        """Return the clips' frame rate: the default for TACO, or one derived from a synthetic clip's frame count."""
        if not self.synthetic:
            return FPS
        return read_record(self.root / SYNTHETIC_MARKER, frames=int)["frames"] / SCENE_SECONDS

    @cached_property
    def _search_folders(self) -> list[Path]:
        """Return the folders that are searched for split files, in order.

        `root` is searched after `splits_folder` only if that has split files, and those in both folders are all
        official.
        """
        if not self.splits_folder:
            return [self.root]
        both = [self.splits_folder, self.root]
        if any(self.splits_folder.glob("taco_*.json")) and self._are_official(both):
            return both
        return [self.splits_folder]

    def _local_files(self, name: str) -> list[Path]:
        """Return the existing files called `name` in the folders that are searched for split files."""
        return [folder / name for folder in self._search_folders if (folder / name).is_file()]

    def _is_available(self, name: str) -> bool:
        """Return whether the split file `name` is in the chosen label release, is on disk, or can be downloaded."""
        in_release = self._release is not None and name in self._release.checksums
        return in_release or bool(self._local_files(name)) or self._can_fetch(name)

    def _can_fetch(self, name: str) -> bool:
        """Return whether the official split file `name` may be downloaded for this dataset.

        That requires TACO's town folders in `root`, and no split files of the user's own, so that the two are never
        mixed.
        """
        if name not in ACTION_SLOT.checksums or self.root not in self._search_folders:
            return False
        return self._has_towns and self._are_official(self._search_folders)

    @staticmethod
    def _are_official(folders: Sequence[Path]) -> bool:
        """Return True unless a TACO split file in these folders differs from the published ones."""
        paths = [folder / name for folder in folders for name in _SPLIT_FILES]
        return all(is_published(path) for path in paths if path.is_file())
