"""Counts the forward passes that a recipe needs to score a split."""

from dataclasses import dataclass
from pathlib import Path

from road_aar.data.datasets.base import Dataset
from road_aar.data.windows import windows_of
from road_aar.ensemble.members import model_files
from road_aar.ensemble.recipe import Recipe
from road_aar.ensemble.score_cache import open_caches

SCORED_SPLITS = ("val", "test")


@dataclass
class Passes:
    """The number of forward passes, each of one model on one window, that are needed to score a split's `clips`."""

    clips: int
    total: int
    left: int  # the passes whose scores are not cached yet


def forward_passes(recipe: Recipe, runs: Path, dataset: Dataset, split: str, precision: str) -> Passes:
    """Count the forward passes that the recipe needs to score `split`: in total, and those that are not cached yet."""
    clips, files = dataset.clips(split), model_files(recipe, runs)
    trained = [source for source in files.values() if source.model.exists()]
    cached = {cache.model: cache.rows for cache in open_caches(trained, clips, split, recipe.windows, precision)}
    passes = Passes(len(clips), 0, 0)
    for member in recipe.members:
        input_config = member.config.input
        counts = {clip.id: len(windows_of(clip, input_config, recipe.windows)) for clip in clips}
        for path in (source.model for (name, _), source in files.items() if name == member.name):
            passes.total += sum(counts.values())
            passes.left += sum(count for clip_id, count in counts.items() if clip_id not in cached.get(path, ()))
    return passes
