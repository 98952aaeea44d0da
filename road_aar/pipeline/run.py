"""Runs a recipe from start to end: checks, training, fusion, evaluation and submission. Finished work is skipped."""

import filecmp
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from road_aar.config.video import Config
from road_aar.data.datasets.base import SPLITS, Dataset
from road_aar.ensemble.members import fused_scores, member_scores, training_jobs
from road_aar.ensemble.model_set import RECIPE_FILE
from road_aar.ensemble.recipe import Recipe, write_recipe
from road_aar.pipeline.checks import require_sound, require_startable
from road_aar.pipeline.comparison import compare_with_members, levels
from road_aar.runtime import distributed
from road_aar.scoring.submission import write_submission
from road_aar.storage import outputs
from road_aar.storage.files import atomic_path, require_writable, write_json
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.jobs import Job
from road_aar.training.video.train import train

# These are the files that `run` writes beside the run folders, each with its kind of output.
_RESULTS = {
    "submission.zip": outputs.SUBMISSION,
    "report.html": outputs.REPORT,
    "scores/test.npz": outputs.SCORES,
    "scores/val.npz": outputs.SCORES,
    "metrics.json": outputs.METRICS,
    RECIPE_FILE: outputs.FUSED_RECIPE,
}


def require_replaceable_results(out: Path) -> None:
    """Check that `run` can write its results into `out`, and raise a `UserError` if not.

    The folder must be writable, and any file with a result's name must be an earlier result of that kind.
    """
    require_writable(out)
    for name, kind in _RESULTS.items():
        if (out / name).exists():
            outputs.require_replaceable(out / name, kind)


def _remove_results(out: Path) -> None:
    """Delete an earlier recipe's results from `out`, so that none stays beside the new ones.

    The recipe file is left, because `run` replaces it afterwards.
    """
    for name in _RESULTS.keys() - {RECIPE_FILE}:
        (out / name).unlink(missing_ok=True)


def _with_copies_of_saved_members(recipe: Recipe, runs: Path) -> Recipe:
    """Copy each member that is an existing saved model into `runs`, and return a recipe that points at the copies.

    The output folder of `run` then needs nothing outside it.
    """
    backbones = dict(recipe.backbones)
    for member in recipe.members:
        if member.file:
            copy = runs / member.name / "saved.safetensors"
            if not (copy.exists() and filecmp.cmp(member.file, copy, shallow=False)):
                with atomic_path(copy) as partial:
                    shutil.copyfile(member.file, partial)
            backbones[member.backbone] = replace(backbones[member.backbone], saved=str(copy))
    return replace(recipe, backbones=backbones)


def check_data_and_jobs(jobs: Sequence[Job], dataset: Dataset, splits: Sequence[str]) -> None:
    """Check that the data of `splits` is intact and that the jobs can start, and raise a `UserError` if not.

    The checks run on rank 0, while the other ranks wait.
    """

    def check() -> None:
        require_sound(dataset, splits)
        require_startable(jobs, dataset)

    distributed.on_main(check)


def splits_of(dataset: Dataset) -> list[str]:
    """List the splits that a whole run uses: train, the one that it reports on, and any other that the dataset has."""
    return [split for split in SPLITS if split in ("train", dataset.scoring_split) or dataset.has_split(split)]


def splits_read_by(jobs: Sequence[Job], dataset: Dataset) -> list[str]:
    """List the splits that training these jobs reads: those that they train on, and val if there is one."""
    return sorted({*filter(dataset.has_split, ["val"]), *(split for job in jobs for split in job.config.train.splits)})


def train_one(config: Config, dataset: Dataset, out: Path, precision: str = "auto") -> None:
    """Check the data, and then train or resume a single model in the run folder `out`."""
    job = Job(config, RunFolder(out))
    distributed.on_main(lambda: require_sound(dataset, splits_read_by([job], dataset)))
    require_writable(out)
    train([job], dataset, precision)


def train_members(jobs: Sequence[Job], dataset: Dataset, precision: str = "auto") -> None:
    """Check and train some of a recipe's members, without fusing them.

    Separate launches, such as the tasks of a Slurm array, can each train other members in one runs folder.
    """
    check_data_and_jobs(jobs, dataset, splits_read_by(jobs, dataset))
    train(jobs, dataset, precision)


def run(recipe: Recipe, dataset: Dataset, out: Path, precision: str = "auto") -> dict[str, Any]:
    """Train the recipe's members, fuse and evaluate their scores, and return the ensemble's metrics.

    It writes the run folders, the fused scores, `metrics.json` and the resolved recipe into `out`. It also writes
    the submission, if the dataset has one and the recipe has all of the dataset's classes. Finished training and
    cached scores are reused.
    """
    jobs = training_jobs(recipe, out / "runs")
    require_replaceable_results(out)
    check_data_and_jobs(jobs, dataset, splits_of(dataset))
    train(jobs, dataset, precision)

    split, runs = dataset.scoring_split, out / "runs"
    members = member_scores(recipe, runs, dataset, split, precision)
    scores = fused_scores(recipe, members, dataset, split)
    metrics = distributed.on_main(
        lambda: (
            compare_with_members(recipe, members, scores, dataset) | {"levels": levels(recipe, members, runs, dataset)}
        )
    )
    distributed.on_main(lambda: _remove_results(out))
    distributed.on_main(lambda: scores.write(out / "scores" / f"{split}.npz"))
    distributed.on_main(lambda: write_json(out / "metrics.json", metrics))
    write_recipe(distributed.on_main(lambda: _with_copies_of_saved_members(recipe, runs)), out / RECIPE_FILE)

    if split != "test" and dataset.has_split("test"):
        scores = fused_scores(recipe, member_scores(recipe, runs, dataset, "test", precision), dataset, "test")
        distributed.on_main(lambda: scores.write(out / "scores" / "test.npz"))
    if dataset.has_submission and recipe.classes == dataset.label_space.classes:
        ids = dataset.ids("test")
        distributed.on_main(lambda: write_submission(scores, ids, recipe.classes, out / "submission.zip"))
    return metrics
