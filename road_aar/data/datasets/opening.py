"""Telling from `--data` which kind of dataset it is."""

from pathlib import Path

from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.csv_dataset import CsvDataset
from road_aar.data.datasets.nuscenes import FRAMES_FOLDER, NuScenesDataset
from road_aar.data.datasets.oats import FOLDS, OatsDataset, is_oats
from road_aar.data.datasets.taco import TacoDataset
from road_aar.errors import UserError


def open_dataset(
    root: Path,
    splits_folder: Path | None = None,
    *,
    fold: str | None = None,
    label_release: str | None = None,
    skip_missing: bool = False,
) -> Dataset:
    """A CSV, or the folder of TACO, nuScenes or OATS. `fold` is for OATS, and `label_release` for TACO."""
    dataset: Dataset
    if root.is_file() or root.suffix.lower() in (".csv", ".tsv"):
        if splits_folder:
            raise UserError(f"{root} has a split column of its own. Leave --splits out.")
        if not root.is_file():
            raise UserError(f"There is no file {root}. Check --data.")
        dataset = CsvDataset(root, skip_missing=skip_missing)
    elif (root / FRAMES_FOLDER).is_dir():
        dataset = NuScenesDataset(root, splits_folder, skip_missing=skip_missing)
    elif is_oats(root):
        if not fold:
            raise UserError(f"{root} is OATS. Choose the fold that is its test split, with --fold {', '.join(FOLDS)}.")
        dataset = OatsDataset(root, fold, splits_folder, skip_missing=skip_missing)
    elif (root / "CAM_FRONT").is_dir() or root.name == "CAM_FRONT":
        raise UserError(f"For nuScenes, --data is the folder that holds {FRAMES_FOLDER}, and not {root}.")
    else:
        dataset = TacoDataset(root, splits_folder, label_release=label_release, skip_missing=skip_missing)
    if fold and not isinstance(dataset, OatsDataset):
        raise UserError(f"--fold is for OATS, and {root} has no annotations and images folders. Check --data.")
    if label_release and (dataset.synthetic or not isinstance(dataset, TacoDataset)):
        raise UserError(f"--labels chooses a release of TACO's labels, and {root} is not TACO. Leave it out.")
    return dataset
