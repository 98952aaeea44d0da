"""Each saved model's scores, kept in its run folder, clip by clip, with what they depend on."""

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
from road_aar.inference.predict import complete, report_other_sources, run_models
from road_aar.inference.views import View, occluded
from road_aar.models.card import read_card
from road_aar.runtime import distributed
from road_aar.scoring.scores import Scores, read_scores
from road_aar.storage.files import require_writable, write_bytes
from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

_SAVE_SECONDS = 300
Stamps = dict[str, str]  # of each clip's frames, by id


class Source(NamedTuple):
    model: Path
    cache_folder: Path


class CachedScores:
    """The rows of a cache file that still hold: same model, sampling and frames, in a precision that will do."""

    def __init__(self, source: Source, split: str, sampling: str, precision: str) -> None:
        self.model, self.card = source.model, read_card(source.model)
        self.path = source.cache_folder / f"{source.model.stem}-{split}-{sampling}.npz"
        self.key = fingerprint(self.card.digest, asdict(self.card.config.input), self.card.config.classes)
        self.rows: dict[str, np.ndarray] = {}
        self.stamps: Stamps = {}
        self.precisions: set[str] = set()
        try:
            stored = read_scores(self.path)
        except UserError:
            return  # absent or damaged: it is made again
        if stored.about.get("key") == self.key and (precision == "auto" or stored.about["precisions"] == [precision]):
            self.rows = dict(zip(stored.ids, stored.values, strict=True))
            self.stamps = dict(zip(stored.ids, stored.about["stamps"], strict=True))
            self.precisions = set(stored.about["precisions"])

    def keep_current(self, stamps: Stamps) -> None:
        if self.stamps != stamps:
            self.rows = {
                clip_id: row for clip_id, row in self.rows.items() if stamps.get(clip_id) == self.stamps[clip_id]
            }
        self.stamps = stamps

    def add(self, ids: Sequence[str], values: np.ndarray, precision: str) -> None:
        self.rows |= zip(ids, values, strict=True)
        self.precisions.add(precision)

    def save(self) -> None:
        about = {
            "key": self.key,
            "precisions": sorted(self.precisions),
            "stamps": [self.stamps[i] for i in self.rows],
        }
        scores = Scores(list(self.rows), list(self.card.config.classes), np.array(list(self.rows.values())), about)
        write_bytes(self.path, scores.as_bytes())


def open_caches(
    models: Sequence[Source], clips: Sequence[Clip], split: str, sampling: str, precision: str
) -> list[CachedScores]:
    caches = [CachedScores(model, split, sampling, precision) for model in models]
    sizes = {cache.card.config.input.read_size for cache in caches}
    ids = [clip.id for clip in clips]
    stamps = {size: dict(zip(ids, fingerprints_of(clips, size), strict=True)) for size in sizes}
    for cache in caches:
        cache.keep_current(stamps[cache.card.config.input.read_size])
    return caches


def cached_scores(
    models: Sequence[Source], dataset: Dataset, split: str, sampling: str, precision: str, occlusion: str | None = None
) -> list[Scores]:
    """Each model's scores for the split, running only what the caches lack."""
    clips, name = dataset.clips(split), f"{split}-{occlusion}" if occlusion else split
    caches = filled_caches(models, clips, name, sampling, precision, occluded(occlusion, clips))
    return [complete(cache.card, cache.rows, dataset, split) for cache in caches]


def filled_caches(
    models: Sequence[Source], clips: Sequence[Clip], name: str, sampling: str, precision: str, view: View | None = None
) -> list[CachedScores]:
    """`name` stands for the clips and the view."""
    caches = distributed.on_main(lambda: open_caches(models, clips, name, sampling, precision))
    stale = [cache for cache in caches if len(cache.rows) < len(clips)]
    log.info("Scores for %s: %d of %d models are cached.", name, len(caches) - len(stale), len(caches))
    if stale:
        _fill(stale, clips, name, sampling, precision, view)
    return caches


def _fill(
    caches: Sequence[CachedScores], clips: Sequence[Clip], split: str, sampling: str, precision: str, view: View | None
) -> None:
    def save() -> None:
        for cache in (cache for cache in caches if cache.rows):
            cache.save()

    for cache in caches:
        require_writable(cache.path.parent)
    report_other_sources([cache.card for cache in caches], clips)
    todo = [clip for clip in clips if any(clip.id not in cache.rows for cache in caches)]
    saved = time.monotonic()
    models = [cache.model for cache in caches]
    try:
        for block, tables, used in run_models(models, todo, sampling, precision, f"predicting {split}", view):
            for cache, table in zip(caches, tables, strict=True):
                cache.add([clip.id for clip in block], table, used)
            if distributed.is_main() and time.monotonic() - saved > _SAVE_SECONDS:
                save()
                saved = time.monotonic()
    except KeyboardInterrupt, UserError:
        if distributed.is_main():
            save()
        raise
    distributed.on_main(save)
