"""Caches each saved model's per-clip scores in its run folder, with fingerprints of what they depend on."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from road_aar.data.clips import Clip, fingerprints_of
from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError
from road_aar.inference.predict import run_models, scores_for_split, warn_if_resolution_differs
from road_aar.inference.views import View, occluded
from road_aar.models.card import read_card
from road_aar.runtime import distributed
from road_aar.scoring.scores import Scores, read_scores
from road_aar.storage.files import require_writable, write_bytes
from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

_SAVE_SECONDS = 300
Stamps = dict[str, str]  # a fingerprint of each clip's frames, by clip id


class ScoredModel(NamedTuple):
    """A saved model's file, and the folder in which its scores are cached."""

    model: Path
    cache_folder: Path


class CachedScores:
    """One model's cached scores for one split, as `rows`: an array of class probabilities for each clip id.

    The cache file is loaded only if it is for the same weights, input settings and classes, and in the requested
    precision. With `auto`, any precision is accepted. Otherwise the cache starts empty.
    """

    def __init__(self, source: ScoredModel, split: str, sampling: str, precision: str) -> None:
        self.model, self.card = source.model, read_card(source.model)
        self.path = source.cache_folder / f"{source.model.stem}-{split}-{sampling}.npz"
        self.key = fingerprint(self.card.digest, asdict(self.card.config.input), self.card.config.classes)
        self.rows: dict[str, np.ndarray] = {}
        self.stamps: Stamps = {}
        self.precisions: set[str] = set()
        try:
            stored = read_scores(self.path)
        except UserError:
            return  # the file is missing or damaged, so the scores are computed again
        if stored.about.get("key") == self.key and (precision == "auto" or stored.about["precisions"] == [precision]):
            self.rows = dict(zip(stored.ids, stored.values, strict=True))
            self.stamps = dict(zip(stored.ids, stored.about["stamps"], strict=True))
            self.precisions = set(stored.about["precisions"])

    def keep_current(self, stamps: Stamps) -> None:
        """Drop the rows of clips that have changed or are not in `stamps`, and adopt those fingerprints."""
        if self.stamps != stamps:
            self.rows = {
                clip_id: row for clip_id, row in self.rows.items() if stamps.get(clip_id) == self.stamps[clip_id]
            }
        self.stamps = stamps

    def add(self, ids: Sequence[str], values: np.ndarray, precision: str) -> None:
        """Add the (clips, classes) scores that were computed for `ids` in `precision`. `save` writes them to disk."""
        self.rows |= zip(ids, values, strict=True)
        self.precisions.add(precision)

    def save(self) -> None:
        """Write the rows to the cache file, with the cache key, the precisions and each clip's fingerprint."""
        about = {
            "key": self.key,
            "precisions": sorted(self.precisions),
            "stamps": [self.stamps[i] for i in self.rows],
        }
        scores = Scores(list(self.rows), list(self.card.config.classes), np.array(list(self.rows.values())), about)
        write_bytes(self.path, scores.as_bytes())


def open_caches(
    models: Sequence[ScoredModel], clips: Sequence[Clip], split: str, sampling: str, precision: str
) -> list[CachedScores]:
    """Return each model's score cache, with only the rows that are still valid for `clips`. No model is run."""
    caches = [CachedScores(model, split, sampling, precision) for model in models]
    sizes = {cache.card.config.input.read_size for cache in caches}
    ids = [clip.id for clip in clips]
    stamps = {size: dict(zip(ids, fingerprints_of(clips, size), strict=True)) for size in sizes}
    for cache in caches:
        cache.keep_current(stamps[cache.card.config.input.read_size])
    return caches


def cached_scores(
    models: Sequence[ScoredModel],
    dataset: Dataset,
    split: str,
    sampling: str,
    precision: str,
    occlusion: str | None = None,
) -> list[Scores]:
    """Return each model's scores for `split`. The models run only on clips that are missing from a cache.

    `occlusion` names a way of covering the frames before they are scored. Such scores are cached separately.
    """
    clips, name = dataset.clips(split), f"{split}-{occlusion}" if occlusion else split
    caches = filled_caches(models, clips, name, sampling, precision, occluded(occlusion, clips))
    return [scores_for_split(cache.card, cache.rows, dataset, split) for cache in caches]


def filled_caches(
    models: Sequence[ScoredModel],
    clips: Sequence[Clip],
    name: str,
    sampling: str,
    precision: str,
    view: View | None = None,
) -> list[CachedScores]:
    """Score the clips that are not cached, and return each model's cache, which then has a row for every clip.

    `view`, if given, alters the frames before they are scored. `name` becomes part of the cache file's name, so it
    must identify both the clips and the view.
    """
    caches = distributed.on_main(lambda: open_caches(models, clips, name, sampling, precision))
    incomplete = [cache for cache in caches if len(cache.rows) < len(clips)]
    log.info("Scores for %s: %d of %d models are cached.", name, len(caches) - len(incomplete), len(caches))
    if incomplete:
        _fill(incomplete, clips, name, sampling, precision, view)
    return caches


def _fill(
    caches: Sequence[CachedScores], clips: Sequence[Clip], name: str, sampling: str, precision: str, view: View | None
) -> None:
    """Run the caches' models on each clip that any of the caches lacks, and add and save the scores.

    Progress is also saved every five minutes, and on an interruption or a `UserError`.
    """

    def save() -> None:
        """Write every cache that has rows to its file."""
        for cache in (cache for cache in caches if cache.rows):
            cache.save()

    for cache in caches:
        require_writable(cache.path.parent)
    warn_if_resolution_differs([cache.card for cache in caches], clips)
    todo = [clip for clip in clips if any(clip.id not in cache.rows for cache in caches)]
    last_save_time = time.monotonic()
    models = [cache.model for cache in caches]
    try:
        for block, tables, used_precision in run_models(models, todo, sampling, precision, f"predicting {name}", view):
            for cache, table in zip(caches, tables, strict=True):
                cache.add([clip.id for clip in block], table, used_precision)
            if distributed.is_main() and time.monotonic() - last_save_time > _SAVE_SECONDS:
                save()
                last_save_time = time.monotonic()
    except KeyboardInterrupt, UserError:
        if distributed.is_main():
            save()
        raise
    distributed.on_main(save)
