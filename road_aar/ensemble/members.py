"""A recipe in a runs folder: the jobs that train its members, and their scores."""

from dataclasses import replace
from pathlib import Path

from road_aar.data.dataset import Dataset
from road_aar.ensemble.cache import cached_scores
from road_aar.ensemble.fusion import Checkpoint, fuse, fusion_tree
from road_aar.ensemble.recipe import Recipe
from road_aar.errors import UserError, listing
from road_aar.runs import RunFolder
from road_aar.scoring.scores import Scores
from road_aar.training.jobs import Job


def training_jobs(recipe: Recipe, runs: Path) -> list[Job]:
    """One job for each member that is fused, or that a fused member starts from."""
    needed = {name for name, _ in fusion_tree(recipe).checkpoints()}
    needed |= {member.parent.name for member in recipe.members if member.parent and member.name in needed}
    jobs = []
    for member in (member for member in recipe.members if member.name in needed):
        config = member.config
        if member.parent:
            start = RunFolder(runs / member.parent.name).model_file(member.parent.config.train.epochs)
            config = replace(config, model=replace(config.model, init=str(start)))
        jobs.append(Job(config, RunFolder(runs / member.name), tuple(member.epochs)))
    return jobs


def model_files(recipe: Recipe, runs: Path) -> dict[Checkpoint, Path]:
    return {
        (name, epoch): RunFolder(runs / name).model_file(epoch) for name, epoch in fusion_tree(recipe).checkpoints()
    }


def member_scores(
    recipe: Recipe, runs: Path, dataset: Dataset, split: str, precision: str = "auto"
) -> dict[Checkpoint, Scores]:
    files = model_files(recipe, runs)
    for (name, epoch), path in files.items():
        if not path.exists():
            kept = listing(RunFolder(runs / name).kept_epochs(), 20) or "none"
            raise UserError(
                f"{runs / name} has no model of epoch {epoch}; it has {kept}. Train it with `road-aar run`, "
                "or check --runs and give the key=value settings that it was trained with."
            )
    scores = dict(
        zip(files, cached_scores(list(files.values()), dataset, split, recipe.windows, precision), strict=True)
    )
    classes = {member.name: list(member.config.classes) for member in recipe.members}
    for (name, _), result in scores.items():
        if result.classes != classes[name]:
            raise UserError(f"{runs / name} holds a model of other classes than {recipe.name} gives that member.")
    return scores


def fused_scores(recipe: Recipe, members: dict[Checkpoint, Scores], split: str) -> Scores:
    scores = fuse(fusion_tree(recipe), members)
    used = [f"{name}/{epoch}" for name, epoch in members]
    scores.about |= {
        "split": split,
        "recipe": Path(recipe.name).name,
        "windows": recipe.windows,
        "members": used,
    }
    return scores
