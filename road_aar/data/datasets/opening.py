"""Telling from `--data` which kind of dataset it is."""

from pathlib import Path

from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.csv_dataset import CsvDataset
from road_aar.data.datasets.taco import TacoDataset
from road_aar.errors import UserError


def open_dataset(root: Path, splits_folder: Path | None = None, *, skip_missing: bool = False) -> Dataset:
    if not root.is_file() and root.suffix.lower() not in (".csv", ".tsv"):
        return TacoDataset(root, splits_folder, skip_missing=skip_missing)
    if splits_folder:
        raise UserError(f"{root} has a split column of its own. Leave --splits out.")
    if not root.is_file():
        raise UserError(f"There is no file {root}. Check --data.")
    return CsvDataset(root, skip_missing=skip_missing)
