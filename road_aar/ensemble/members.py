"""Maps a recipe onto a runs folder: the jobs that train its members, their saved models, and their scores."""

import fnmatch
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from road_aar.data.datasets.base import Dataset
from road_aar.ensemble.fusion import MemberEpoch, fuse, fusion_tree
from road_aar.ensemble.recipe import Recipe
from road_aar.ensemble.recipe_file import split_key
from road_aar.ensemble.score_cache import ScoredModel, cached_scores
from road_aar.errors import UserError, listing, suggestion
from road_aar.runtime import distributed
from road_aar.scoring.scores import Scores
from road_aar.storage.footage import share_frames
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.jobs import Job


def training_jobs(recipe: Recipe, runs: Path) -> list[Job]:
    """Return a training job in `runs` for each member that is fused, or that a fused member starts from.

    Members that are existing saved models need no training, and get no job.
    """
    needed = {name for name, _ in fusion_tree(recipe).member_epochs()}
    needed |= {member.parent.name for member in recipe.members if member.parent and member.name in needed}
    jobs = []
    for member in (member for member in recipe.members if member.name in needed and not member.file):
        config = member.config
        if member.parent:
            start = RunFolder(runs / member.parent.name).model_file(member.parent.config.train.epochs)
            config = replace(config, model=replace(config.model, init=str(start)))
        jobs.append(Job(config, RunFolder(runs / member.name), tuple(member.epochs)))
    return jobs


def choose_jobs(jobs: Sequence[Job], wanted: Sequence[str]) -> list[Job]:
    """Return the jobs that `wanted` names: by number, from 0, by name, or by a pattern such as `x3d-*-16`.

    Raises a `UserError` if an entry matches nothing, or if a chosen job starts from one that is neither chosen nor
    finished.
    """
    names = [job.name for job in jobs]
    chosen: set[str] = set()
    for word in wanted:
        matches = names[int(word) :][:1] if word.isdecimal() else fnmatch.filter(names, word)
        if not matches:
            raise UserError(
                f"There is no member {word}; they are numbered 0 to {len(jobs) - 1}. {suggestion(word, names)}"
            )
        chosen.update(matches)
    left_out = [job for job in jobs if not job.finished and job.name not in chosen]
    for job in jobs:
        if job.name in chosen and (parent := job.parent_among(left_out)):
            raise UserError(f"{job.name} starts from {parent.name}. Train that first: --member {parent.name}")
    return [job for job in jobs if job.name in chosen]


def model_files(recipe: Recipe, runs: Path, *, averaged: bool = True) -> dict[MemberEpoch, ScoredModel]:
    """Return the model file and the score cache folder of each saved model that the recipe fuses.

    They may not exist yet. A member with weight averaging gives its averaged model, or its last fused epoch if
    `averaged` is false.
    """
    members = {member.name: member for member in recipe.members}
    files = {}
    for name, epoch in fusion_tree(recipe).member_epochs():
        member, run = members[name], RunFolder(runs / name)
        path = run.average_file(member.epochs) if member.average and averaged else run.model_file(epoch)
        files[name, epoch] = ScoredModel(member.file or path, run.path / "scores")
    return files


def existing_model_files(recipe: Recipe, runs: Path, *, averaged: bool = True) -> dict[MemberEpoch, ScoredModel]:
    """Return the file and cache folder of each fused model. Raise a `UserError` if a model is missing."""
    files = model_files(recipe, runs, averaged=averaged)
    for (name, epoch), source in files.items():
        if not source.model.exists():
            kept = listing(RunFolder(runs / name).kept_epochs(), 20) or "none"
            raise UserError(
                f"{runs / name} has no model of epoch {epoch}; it has {kept}. Train it with `road-aar run`, "
                "or check --runs and give the key=value settings that it was trained with."
            )
    return files


def trained_model_files(recipe: Recipe, runs: Path, dataset: Dataset) -> dict[MemberEpoch, ScoredModel]:
    """Return the file and cache folder of each fused model, after creating any missing weight-averaged models.

    Raises a `UserError` if a member has not been trained.
    """
    existing_model_files(recipe, runs, averaged=False)
    files, epochs = model_files(recipe, runs), {member.name: member.epochs for member in recipe.members}
    for name, epoch in distributed.on_main(lambda: [key for key, source in files.items() if not source.model.exists()]):
        from road_aar.ensemble.averaging import average_weights

        average_weights(RunFolder(runs / name), epochs[name], dataset, files[name, epoch].model)
    return files


def member_scores(
    recipe: Recipe, runs: Path, dataset: Dataset, split: str, precision: str = "auto", occlusion: str | None = None
) -> dict[MemberEpoch, Scores]:
    """Return the scores on `split` of each saved model that the recipe fuses. Only what is not cached is computed."""
    files = trained_model_files(recipe, runs, dataset)
    scores = dict(
        zip(
            files,
            cached_scores(list(files.values()), dataset, split, recipe.windows, precision, occlusion),
            strict=True,
        )
    )
    classes = {
        member.name: [each for each in member.config.classes if each in recipe.classes] for member in recipe.members
    }
    for (name, _), result in scores.items():
        if [each for each in result.classes if each in recipe.classes] != classes[name]:
            raise UserError(f"{runs / name} holds a model of other classes than {recipe.name} gives that member.")
    return scores


def fused_scores(recipe: Recipe, members: dict[MemberEpoch, Scores], dataset: Dataset, split: str) -> Scores:
    """Fuse the saved models' scores in `members` into the ensemble's scores for the recipe's classes.

    The result's `about` records the split, the recipe, the members, and whether the clips are held out.
    """
    fused = fuse(fusion_tree(recipe), members)
    scores = Scores(fused.ids, list(recipe.classes), fused.table(fused.ids, recipe.classes), fused.about)
    used = [f"{name}/{epoch}" for name, epoch in members]
    scores.about |= {
        "held_out": fused.about["held_out"] and not _was_fitted_on(recipe, dataset, split),
        "split": split,
        "recipe": Path(recipe.name).name,
        "windows": recipe.windows,
        "members": used,
    }
    return scores


def _was_fitted_on(recipe: Recipe, dataset: Dataset, split: str) -> bool:
    """Return whether the recipe's fusion weights were fitted on any of the clips of `split`."""
    if recipe.fitted_footage:
        return share_frames(recipe.fitted_footage.split(), dataset.footage(split))
    return recipe.fitted_on == split_key(split, dataset.ids(split))  # format 1 recorded only this key
