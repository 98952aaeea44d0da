"""The Python API. Its functions do the work of the main commands, and return the results. See docs/your-video.md."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from road_aar.config.loading import load_config
from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.opening import open_dataset
from road_aar.ensemble.members import fused_scores, member_scores
from road_aar.ensemble.model_set import ModelSet, open_model_set
from road_aar.ensemble.recipe import load_recipe
from road_aar.errors import UserError
from road_aar.inference import predict as predicting
from road_aar.pipeline.run import train_one
from road_aar.scoring.evaluation import compare_scores
from road_aar.scoring.scores import Scores, read_scores
from road_aar.storage.files import user_path
from road_aar.storage.model_locations import resolve_model_file

if TYPE_CHECKING:
    from road_aar.archive.hits import Hit
    from road_aar.archive.scanning import ScanSummary
    from road_aar.pipeline.recognizer import Recogniser

StrPath = str | os.PathLike[str]


def load(
    model: StrPath,
    *,
    runs: StrPath | None = None,
    precision: str = "auto",
    seconds: float | None = None,
    crop: str | None = None,
) -> Recogniser:
    """Load a model or an ensemble, to recognise activities in your own footage.

    - `model`: the built-in `"tracks"`, a saved model, a run folder, `"hf://owner/name"`, the output folder of
      `road-aar run` (its ensemble is used), or a recipe together with `runs`.
    - `runs`: if `model` is a recipe, the folder that holds its members' run folders.
    - `precision`: `"fp32"`, `"bf16"`, `"fp16"`, or `"auto"` for the fastest that the hardware supports natively.
    - `seconds`: the length of the segments in which footage is scored. The default is stored with the model.
    - `crop`: the edges to cut off each frame, such as `"bottom=20%,top=5%"` or `"none"`. The default is stored with
      the model.

    Return a `Recogniser`, whose `score` method takes a video, a folder of frames or an array of frames.
    """
    model_set = _open_model_set(model, runs, crop)

    from road_aar.pipeline.recognizer import Recogniser

    return Recogniser(model_set, precision, seconds)


def scan(
    model: StrPath,
    footage: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    runs: StrPath | None = None,
    precision: str = "auto",
    seconds: float | None = None,
    crop: str | None = None,
    fps: float | None = None,
) -> ScanSummary:
    """Score footage and store the scores in an index for `search`, as `road-aar scan` does.

    Only the inputs that are new or have changed since the last scan are scored.

    - `model`: the built-in `"tracks"`, a saved model, a run folder, `"hf://owner/name"`, the output folder of
      `road-aar run` (its ensemble is used), or a recipe together with `runs`.
    - `footage`: one path or several. Each is a video, a folder of frames, or a folder that holds either at any depth.
    - `out`: the index folder to create or update.
    - `runs`, `precision`, `seconds`, `crop`: as for `load`.
    - `fps`: the frame rate of folders of frames. The default is that of the model's training clips.

    Return a `ScanSummary`. It counts the inputs that were `scored`, were `unchanged`, were being scored by another
    process (`elsewhere`), or were deleted and are now `forgotten`. An input that cannot be read adds a message to
    its `faults`, and raises no error unless no input is found at all.
    """
    from road_aar.archive.scanning import Scanner

    paths = [footage] if isinstance(footage, str | os.PathLike) else footage
    scanner = Scanner(_open_model_set(model, runs, crop), user_path(out), precision, seconds, fps)
    return scanner.scan(list(map(user_path, paths)))


def search(
    index: StrPath,
    find: Sequence[str] = (),
    *,
    together_with: Sequence[str] = (),
    threshold: float | None = None,
    min_duration: float = 0,
    top: int | None = None,
    unsure: bool = False,
) -> list[Hit]:
    """Find activities in an index without running a model, as `road-aar search` does.

    A hit is a run of consecutive segments in which an activity's score reaches its threshold.

    - `index`: the index folder that `scan` wrote.
    - `find`: patterns such as `"*:K"`. An activity may match any of them. With none, all activities are searched for.
    - `together_with`: patterns. A segment counts only if, for each of them, another matching activity also happens.
    - `threshold`: one threshold from 0 to 1 for all classes. The default is the model's own for each class.
    - `min_duration`: the shortest hit to keep, in seconds.
    - `top`: the number of best hits to keep. The default is all of them.
    - `unsure`: instead find the `top` single segments whose scores are nearest to the threshold, on either side.

    Return a list of `Hit`s, the highest score first, or with `unsure` the nearest to the threshold first. Each has
    the input's `source.path`, a `sighting` (`activity`, `start` and `end` in seconds, `score` and `description`),
    the date and time at which it was `recorded` or None, and the `agents` that a track model found. Raise
    `UserError` if a file of the index is damaged.
    """
    from road_aar.archive.index import Index
    from road_aar.archive.searching import Query, search_index

    if isinstance(find, str):
        find = [find]
    if isinstance(together_with, str):
        together_with = [together_with]
    query = Query(find, together_with, threshold, min_duration, top, unsure)
    found = search_index(Index.open(user_path(index)), query)
    if found.faults:
        raise UserError("\n".join(found.faults))
    return found.surest_first()


class DataOptions(TypedDict, total=False):
    """The optional keyword arguments of every API function that takes `data`.

    They are the command-line options of the same names. `dataset_settings` lists the values of `--dataset-setting`.
    """

    splits: StrPath | None
    fold: str | None
    labels: str | int | None
    skip_missing: bool
    dataset: str | None
    dataset_settings: Sequence[str]


def train(
    config: StrPath,
    data: StrPath,
    out: StrPath,
    overrides: Sequence[str] = (),
    *,
    precision: str = "auto",
    **options: Unpack[DataOptions],
) -> Path:
    """Train one model, or resume its training, as `road-aar train` does.

    - `config`: a built-in config such as `"x3d_m"`, a YAML file, or a saved model or run folder to fine-tune.
    - `data`: the folder of TACO, nuScenes or OATS, or a CSV that lists your own clips.
    - `out`: the run folder to write models and logs to.
    - `overrides`: settings that override the config's, such as `["train.epochs=10"]`.
    - `precision`: `"fp32"`, `"bf16"`, `"fp16"`, or `"auto"` for the fastest that the hardware supports natively.
    - `options`: how to open the dataset. `splits`, `fold`, `labels`, `skip_missing` and `dataset` are the
      command-line options of those names, and `dataset_settings` is a list of `--dataset-setting` values.

    Return the path of the saved model of the last epoch.
    """
    dataset = _open_dataset(data, **options)
    train_one(load_config(os.fspath(config), overrides, dataset.settings), dataset, user_path(out), precision)
    return resolve_model_file(user_path(out))


def predict(
    model: StrPath,
    data: StrPath,
    split: str,
    *,
    windows: str | int = "all",
    precision: str = "auto",
    **options: Unpack[DataOptions],
) -> Scores:
    """Score every clip of a split with one model, as `road-aar predict` does.

    - `model`: a saved model, a run folder (its last saved epoch is used), or `"hf://owner/name"`.
    - `data`: the folder of TACO, nuScenes or OATS, or a CSV that lists your own clips.
    - `split`: `"train"`, `"val"` or `"test"`.
    - `windows`: which of a clip's windows to score and average: `"all"`, `"middle"`, or a number of evenly spaced ones.
    - `precision`: `"fp32"`, `"bf16"`, `"fp16"`, or `"auto"` for the fastest that the hardware supports natively.
    - `options`: how to open the dataset. `splits`, `fold`, `labels`, `skip_missing` and `dataset` are the
      command-line options of those names, and `dataset_settings` is a list of `--dataset-setting` values.

    Return `Scores`, whose `values` are probabilities of shape (clips, classes). Its `write` method saves them.
    """
    path, dataset = resolve_model_file(user_path(model)), _open_dataset(data, **options)
    return predicting.predict(path, dataset, split, sampling=windows, precision=precision)


def fuse(
    recipe: StrPath,
    runs: StrPath,
    data: StrPath,
    split: str,
    overrides: Sequence[str] = (),
    *,
    precision: str = "auto",
    **options: Unpack[DataOptions],
) -> Scores:
    """Score every clip of a split with a trained ensemble, as `road-aar ensemble` does.

    Each member's scores are cached in its run folder, so a model runs only on clips that it has not scored yet.

    - `recipe`: a built-in recipe such as `"paper"`, or a YAML file such as the `fused.yaml` that `road-aar run` wrote.
    - `runs`: the folder that holds the members' run folders.
    - `data`: the folder of TACO, nuScenes or OATS, or a CSV that lists your own clips.
    - `split`: `"train"`, `"val"` or `"test"`.
    - `overrides`: settings that override the recipe's, such as `["windows=middle"]`.
    - `precision`: `"fp32"`, `"bf16"`, `"fp16"`, or `"auto"` for the fastest that the hardware supports natively.
    - `options`: how to open the dataset. `splits`, `fold`, `labels`, `skip_missing` and `dataset` are the
      command-line options of those names, and `dataset_settings` is a list of `--dataset-setting` values.

    Return the fused `Scores`, whose `values` are probabilities of shape (clips, classes).
    """
    dataset = _open_dataset(data, **options)
    loaded = load_recipe(os.fspath(recipe), overrides, dataset.settings)
    return fused_scores(loaded, member_scores(loaded, user_path(runs), dataset, split, precision), dataset, split)


def evaluate(scores: Scores | StrPath, data: StrPath, split: str, **options: Unpack[DataOptions]) -> dict[str, Any]:
    """Compute the mAP and each class's AP against a split's labels, as `road-aar evaluate` does.

    - `scores`: the `Scores` from `predict` or `fuse`, or the path of an .npz scores file.
    - `data`: the folder of TACO, nuScenes or OATS, or a CSV that lists your own clips.
    - `split`: `"train"`, `"val"` or `"test"`.
    - `options`: how to open the dataset. `splits`, `fold`, `labels`, `skip_missing` and `dataset` are the
      command-line options of those names, and `dataset_settings` is a list of `--dataset-setting` values.

    Return a dict of metrics from 0 to 1, over the classes that both the scores and the dataset have. `mAP` is the
    mean, `interval` is its 95% bootstrap interval, `mAP@C` to `mAP@P+` are the means by agent if the classes have
    agents, and `AP` maps each class to its AP, or to None if it has no positive clip. Further keys, such as `clips`
    and `held_out`, say what the figures rest on.
    """
    loaded = scores if isinstance(scores, Scores) else read_scores(user_path(scores))
    return compare_scores([loaded], _open_dataset(data, **options), split)[0]


def _open_model_set(model: StrPath, runs: StrPath | None, crop: str | None) -> ModelSet:
    """Open a model or an ensemble without loading its weights. `crop`, if given, replaces the stored crop."""
    model_set = open_model_set(user_path(model), user_path(runs) if runs else None)
    if crop is not None:
        model_set.use_crop(crop)
    return model_set


def _open_dataset(
    data: StrPath,
    splits: StrPath | None = None,
    fold: str | None = None,
    labels: str | int | None = None,
    skip_missing: bool = False,
    dataset: str | None = None,
    dataset_settings: Sequence[str] = (),
) -> Dataset:
    """Open the dataset at `data`. The other parameters are the `DataOptions` of the public functions."""
    folder, release = user_path(splits) if splits else None, str(labels) if labels else None
    return open_dataset(
        user_path(data),
        folder,
        fold=fold,
        label_release=release,
        skip_missing=skip_missing,
        kind=dataset,
        settings=dataset_settings,
    )
