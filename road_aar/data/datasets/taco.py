"""A dataset in TACO's layout. Nothing is read until a split is asked for."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from road_aar.data.clips import Clip, clip_folder
from road_aar.data.datasets import taco_files
from road_aar.data.datasets.base import SYNTHETIC_MARKER, Dataset, Labels
from road_aar.data.readers.base import FPS
from road_aar.errors import UserError
from road_aar.storage.files import read_record

SCENE_SECONDS = 3.6  # of a synthetic clip, however many frames it has


class TacoDataset(Dataset):
    """Clips under `root`, with split files in `splits_folder` (by default `root`)."""

    def __init__(self, root: Path, splits_folder: Path | None = None, *, skip_missing: bool = False) -> None:
        super().__init__(root, skip_missing=skip_missing)
        self.splits_folder = splits_folder

    def has_split(self, split: str) -> bool:
        return self._has(taco_files.ids_name(split))

    def has_labels(self, split: str) -> bool:
        return self._has(taco_files.labels_name(split))

    def ids(self, split: str) -> list[str]:
        return taco_files.read_ids(self.split_file(taco_files.ids_name(split)))

    def label_file(self, split: str) -> Path:
        if split == "test" and not self.has_labels(split):
            raise UserError("The test split has no labels. Use --split val, or `submit` for the challenge.")
        return self.split_file(taco_files.labels_name(split))

    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        return taco_files.read_labels(self.label_file(split), ids)

    def clip(self, clip_id: str) -> Clip:
        return Clip(clip_id, clip_folder(self.root, clip_id), self._fps)

    def split_file(self, name: str) -> Path:
        folder = self.splits_folder or self.root
        option = "--splits" if self.splits_folder else "--data"
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Check {option}.")
        if (folder / name).is_file():
            return folder / name
        if self._has_official(name):
            return taco_files.official_file(name, self.root)
        raise UserError(
            f"{folder} has no {name}. Check {option}: it names TACO's folder or your own CSV file, "
            "and --splits the folder of TACO's split files."
        )

    @cached_property
    def _fps(self) -> float:
        if not self.synthetic:
            return FPS
        return read_record(self.root / SYNTHETIC_MARKER, frames=int)["frames"] / SCENE_SECONDS

    def _has(self, name: str) -> bool:
        return ((self.splits_folder or self.root) / name).is_file() or self._has_official(name)

    def _has_official(self, name: str) -> bool:
        if self.splits_folder or name not in taco_files.OFFICIAL_SHA256:
            return False
        return self.root.is_dir() and taco_files.is_taco_download(self.root)
