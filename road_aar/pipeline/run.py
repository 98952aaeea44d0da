"""Check, train, ensemble, evaluate, submit. What is done already is skipped."""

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
from road_aar.pipeline.comparison import compare_with_members, levels
from road_aar.pipeline.plan import require_sound, require_startable
from road_aar.runtime import distributed
from road_aar.scoring.submission import write_submission
from road_aar.storage import outputs
from road_aar.storage.files import replacing, require_writable, write_json
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.jobs import Job
from road_aar.training.video.train import train

# What `run` leaves beside the run folders.
_RESULTS = {
    "submission.zip": outputs.SUBMISSION,
    "report.html": outputs.REPORT,
    "scores/test.npz": outputs.SCORES,
    "scores/val.npz": outputs.SCORES,
    "metrics.json": outputs.METRICS,
    RECIPE_FILE: outputs.FUSED_RECIPE,
}


def require_own_results(out: Path) -> None:
    require_writable(out)
    for name, kind in _RESULTS.items():
        if (out / name).exists():
            outputs.require_replaceable(out / name, kind)


def _remove_results(out: Path) -> None:
    """Remove an earlier recipe's results, so that none stays beside the new ones. The recipe is replaced last."""
    for name in _RESULTS.keys() - {RECIPE_FILE}:
        (out / name).unlink(missing_ok=True)


def _with_copies_of_saved_members(recipe: Recipe, runs: Path) -> Recipe:
    """Copy each member that is a saved model into `runs`, so that the folder of `run` needs nothing outside it."""
    backbones = dict(recipe.backbones)
    for member in recipe.members:
        if member.file:
            copy = runs / member.name / "saved.safetensors"
            if not (copy.exists() and filecmp.cmp(member.file, copy, shallow=False)):
                with replacing(copy) as partial:
                    shutil.copyfile(member.file, partial)
            backbones[member.backbone] = replace(backbones[member.backbone], saved=str(copy))
    return replace(recipe, backbones=backbones)


def prepare(jobs: Sequence[Job], dataset: Dataset, splits: Sequence[str]) -> None:
    def check() -> None:
        require_sound(dataset, splits)
        require_startable(jobs, dataset)

    distributed.on_main(check)


def splits_of(dataset: Dataset) -> list[str]:
    """Those that a whole run uses: train, the one that it reports on, and test if there is one."""
    return [split for split in SPLITS if split in ("train", dataset.scoring_split) or dataset.has_split(split)]


def splits_read_by(jobs: Sequence[Job], dataset: Dataset) -> list[str]:
    """List the splits that training these jobs reads: those that they train on, and val if there is one."""
    return sorted({*filter(dataset.has_split, ["val"]), *(split for job in jobs for split in job.config.train.splits)})


def train_one(config: Config, dataset: Dataset, out: Path, precision: str = "auto") -> None:
    job = Job(config, RunFolder(out))
    distributed.on_main(lambda: require_sound(dataset, splits_read_by([job], dataset)))
    require_writable(out)
    train([job], dataset, precision)


def train_members(jobs: Sequence[Job], dataset: Dataset, precision: str = "auto") -> None:
    """Train some of a recipe's members, as one of several jobs that share a runs folder."""
    prepare(jobs, dataset, splits_read_by(jobs, dataset))
    train(jobs, dataset, precision)


def run(recipe: Recipe, dataset: Dataset, out: Path, precision: str = "auto") -> dict[str, Any]:
    """Returns the metrics, which are also left in `out`, with the runs, the scores and the submission."""
    jobs = training_jobs(recipe, out / "runs")
    require_own_results(out)
    prepare(jobs, dataset, splits_of(dataset))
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
