"""Check, train, ensemble, evaluate, submit. What is done already is skipped."""

from collections.abc import Sequence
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
from road_aar.storage.files import require_writable, write_json
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.jobs import Job
from road_aar.training.video.train import train


def prepare(jobs: Sequence[Job], dataset: Dataset, splits: Sequence[str]) -> None:
    def check() -> None:
        require_sound(dataset, splits)
        require_startable(jobs, dataset)

    distributed.on_main(check)


def splits_of(dataset: Dataset) -> list[str]:
    """Those that a whole run uses: train, the one that it reports on, and test if there is one."""
    return [split for split in SPLITS if split in ("train", dataset.scoring_split) or dataset.has_split(split)]


def train_one(config: Config, dataset: Dataset, out: Path, precision: str = "auto") -> None:
    job = Job(config, RunFolder(out))
    splits = {*config.train.splits, *filter(dataset.has_split, ["val"])}
    distributed.on_main(lambda: require_sound(dataset, sorted(splits)))
    require_writable(out)
    train([job], dataset, precision)


def train_members(jobs: Sequence[Job], dataset: Dataset, precision: str = "auto") -> None:
    """Train some of a recipe's members, as one of several jobs that share a runs folder."""
    prepare(
        jobs,
        dataset,
        sorted({*filter(dataset.has_split, ["val"]), *(split for job in jobs for split in job.config.train.splits)}),
    )
    train(jobs, dataset, precision)


def run(recipe: Recipe, dataset: Dataset, out: Path, precision: str = "auto") -> dict[str, Any]:
    """Returns the metrics, which are also left in `out`, with the runs, the scores and the submission."""
    jobs = training_jobs(recipe, out / "runs")
    require_writable(out)
    prepare(jobs, dataset, splits_of(dataset))
    train(jobs, dataset, precision)

    split, runs = dataset.scoring_split, out / "runs"
    members = member_scores(recipe, runs, dataset, split, precision)
    scores = fused_scores(recipe, members, split)
    metrics = distributed.on_main(
        lambda: (
            compare_with_members(recipe, members, scores, dataset) | {"levels": levels(recipe, members, runs, dataset)}
        )
    )
    distributed.on_main(lambda: scores.write(out / "scores" / f"{split}.npz"))
    distributed.on_main(lambda: write_json(out / "metrics.json", metrics))
    write_recipe(recipe, out / RECIPE_FILE)

    if split != "test" and dataset.has_split("test"):
        scores = fused_scores(recipe, member_scores(recipe, runs, dataset, "test", precision), "test")
        distributed.on_main(lambda: scores.write(out / "scores" / "test.npz"))
    if dataset.has_submission and recipe.classes == dataset.label_space.classes:
        ids = dataset.ids("test")
        distributed.on_main(lambda: write_submission(scores, ids, recipe.classes, out / "submission.zip"))
    return metrics
