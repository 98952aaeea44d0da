"""The Python API. Each function does what the command of its name does. See docs/your-video.md."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.opening import open_dataset
from road_aar.ensemble.members import fused_scores, member_scores
from road_aar.ensemble.model_set import open_model_set
from road_aar.ensemble.recipe import load_recipe
from road_aar.inference import predict as predicting
from road_aar.pipeline.run import train_one
from road_aar.scoring.intervals import compare
from road_aar.scoring.scores import Scores, read_scores
from road_aar.storage.files import user_path
from road_aar.storage.run_folder import model_file
from road_aar.training.video.jobs import config_to_train

if TYPE_CHECKING:
    from road_aar.pipeline.recognizer import Recogniser

Place = str | os.PathLike[str]


def load(
    model: Place, *, runs: Place | None = None, precision: str = "auto", seconds: float | None = None
) -> Recogniser:
    """A saved model, a run folder, the folder that `run` left, or a recipe with its `runs` folder.

    `seconds` replaces the segment's length that is stored with the model.
    """
    model_set = open_model_set(user_path(model), user_path(runs) if runs else None)

    from road_aar.pipeline.recognizer import Recogniser

    return Recogniser(model_set, precision, seconds)


def train(
    config: Place,
    data: Place,
    out: Place,
    overrides: Sequence[str] = (),
    *,
    splits: Place | None = None,
    precision: str = "auto",
) -> Path:
    """Train or resume one model, and give its file. `config` is a config, or a saved model to fine-tune."""
    train_one(config_to_train(os.fspath(config), overrides), _dataset(data, splits), user_path(out), precision)
    return model_file(user_path(out))


def predict(model: Place, data: Place, split: str, *, splits: Place | None = None, precision: str = "auto") -> Scores:
    """One model's scores for a split."""
    return predicting.predict(model_file(user_path(model)), _dataset(data, splits), split, precision=precision)


def fuse(
    recipe: Place,
    runs: Place,
    data: Place,
    split: str,
    overrides: Sequence[str] = (),
    *,
    splits: Place | None = None,
    precision: str = "auto",
) -> Scores:
    """A trained ensemble's scores for a split, as `road-aar ensemble` gives them."""
    dataset = _dataset(data, splits)
    loaded = load_recipe(os.fspath(recipe), overrides, dataset.classes)
    return fused_scores(loaded, member_scores(loaded, user_path(runs), dataset, split, precision), split)


def evaluate(scores: Scores | Place, data: Place, split: str, *, splits: Place | None = None) -> dict[str, Any]:
    """`mAP`, its `interval`, `mAP@C` to `mAP@P+`, and `AP` by class."""
    return compare(
        [scores if isinstance(scores, Scores) else read_scores(user_path(scores))], _dataset(data, splits), split
    )[0]


def _dataset(data: Place, splits: Place | None) -> Dataset:
    return open_dataset(user_path(data), user_path(splits) if splits else None)
