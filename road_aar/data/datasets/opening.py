"""Opening the dataset that `--data` names, after detecting its kind."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from road_aar.config.registry import find, register
from road_aar.config.yaml_layers import parse_overrides
from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.csv_dataset import CsvDataset
from road_aar.data.datasets.nuscenes import FRAMES_FOLDER, NuScenesDataset
from road_aar.data.datasets.oats import FOLDS, OatsDataset, is_oats
from road_aar.data.datasets.taco import TacoDataset
from road_aar.errors import UserError

register("dataset", "csv")(CsvDataset)
register("dataset", "nuscenes")(NuScenesDataset)
register("dataset", "oats")(OatsDataset)
register("dataset", "taco")(TacoDataset)


def open_dataset(
    root: Path,
    splits_folder: Path | None = None,
    *,
    fold: str | None = None,
    label_release: str | None = None,
    skip_missing: bool = False,
    kind: str | None = None,
    settings: Sequence[str] = (),
) -> Dataset:
    """Return the dataset at `root`: a CSV file, the folder of TACO, nuScenes or OATS, or a plug-in's data.

    `kind` is a registered dataset name, and by default is detected from `root`. `fold` applies only to OATS, and
    `label_release` only to TACO. `settings` are a plug-in's options, as `key=value`.
    """
    kind = kind or _detect_kind(root)
    if kind == "csv" and not root.is_file():
        raise UserError(f"There is no file {root}. Check --data.")
    if kind == "oats" and not fold:
        raise UserError(f"{root} is OATS. Choose the fold that is its test split, with --fold {', '.join(FOLDS)}.")
    if fold and kind != "oats":
        raise UserError(f"--fold is for OATS, and {root} has no annotations and images folders. Check --data.")
    if splits_folder and kind == "csv":
        raise UserError(f"{root} has a split column of its own. Leave --splits out.")
    part = find("dataset", kind, "--dataset")
    if splits_folder and "splits_folder" not in inspect.signature(part.code).parameters:
        raise UserError(f"The dataset {kind} takes no --splits. Leave it out.")
    options = {"splits_folder": splits_folder, "fold": fold, "label_release": label_release if kind == "taco" else None}
    given = {name: value for name, value in options.items() if value}
    dataset = part.bound(parse_overrides(settings))(root, skip_missing=skip_missing, **given)
    if label_release and (dataset.synthetic or kind != "taco"):
        raise UserError(f"--labels chooses a release of TACO's labels, and {root} is not TACO. Leave it out.")
    return dataset


def _detect_kind(root: Path) -> str:
    """Return `csv`, `nuscenes`, `oats` or, failing those, `taco`, judging by the name and layout of `root`."""
    if root.is_file() or root.suffix.lower() in (".csv", ".tsv"):
        return "csv"
    if (root / FRAMES_FOLDER).is_dir():
        return "nuscenes"
    if is_oats(root):
        return "oats"
    if (root / "CAM_FRONT").is_dir() or root.name == "CAM_FRONT":
        raise UserError(f"For nuScenes, --data is the folder that holds {FRAMES_FOLDER}, and not {root}.")
    return "taco"
