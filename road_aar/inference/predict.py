"""Scoring a dataset's split with a saved model. Torch is imported only when a model runs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from road_aar.data.clips import Clip, source_sizes
from road_aar.data.datasets.base import Dataset
from road_aar.data.windows import checked_sampling
from road_aar.errors import UserError, listing
from road_aar.inference.views import View, occluded
from road_aar.models.card import Card, read_card
from road_aar.scoring.scores import Scores

log = logging.getLogger(__name__)


def predict(
    path: Path,
    dataset: Dataset,
    split: str,
    *,
    sampling: str | int = "all",
    precision: str = "auto",
    occlusion: str | None = None,
) -> Scores:
    """Run the saved model at `path` on a split, and return the scores of all its listed clips.

    `sampling` chooses the windows that are averaged for each clip: `all`, `middle` or a number. `occlusion` is a key
    of `OCCLUSIONS`, and covers parts of the frames before they are scored.
    """
    sampling = checked_sampling(sampling)
    card, clips = read_card(path), dataset.clips(split)
    warn_if_resolution_differs([card], clips)
    rows: dict[str, np.ndarray] = {}
    for block, (values,), _ in run_models(
        [path], clips, sampling, precision, f"predicting {split}", occluded(occlusion, clips)
    ):
        rows |= zip((clip.id for clip in block), values, strict=True)
    scores = scores_for_split(card, rows, dataset, split)
    scores.about |= {"model": path.name, "digest": card.digest, "windows": sampling, "occlusion": occlusion}
    return scores


def run_models(
    paths: Sequence[Path],
    clips: Sequence[Clip],
    sampling: str,
    precision: str,
    description: str,
    view: View | None = None,
) -> Iterator[tuple[Sequence[Clip], list[np.ndarray], str]]:
    """Load the saved models at `paths` and score the clips with all of them, a block at a time.

    Yield the block's clips, one (clips, classes) array of probabilities per model, and the precision that was used.
    Raise `UserError` if a score is not finite. `description` labels the progress bar.
    """
    from road_aar.inference.engine import Engine
    from road_aar.models.saved import load_model

    engine = Engine(map(load_model, paths), precision)
    for block, tables in engine.score(clips, sampling, description, view):
        for path, table in zip(paths, tables, strict=True):
            if not (finite := np.isfinite(table).all(1)).all():
                raise UserError(f"{path} gives NaN for {block[int(finite.argmin())].id}. Try --precision fp32.")
        yield block, tables, engine.precision


def scores_for_split(card: Card, rows: Mapping[str, np.ndarray], dataset: Dataset, split: str) -> Scores:
    """Build the `Scores` of a whole split from `rows`, which maps clip ids to a model's probabilities.

    A listed clip that is not in `rows`, because it has no frames, gets each class's training frequency. The result's
    `about` lists those clips as `filled`, and says whether the split is held out from the model.
    """
    ids, classes = [clip.id for clip in dataset.listed(split)], list(card.config.classes)
    filled = [clip_id for clip_id in ids if clip_id not in rows]
    frequencies = card.lineage.frequencies
    if filled and not frequencies:  # An imported checkpoint records no frequencies.
        frequencies = dataset.labels("train", dataset.ids("train")).frequencies()
    prior = np.array([frequencies.get(name, 0) for name in classes])
    about = {
        "split": split,
        "held_out": not card.lineage.has_seen(split, ids, dataset.footage(split)),
        "synthetic": dataset.synthetic,
        "filled": filled,
    }
    return Scores(ids, classes, np.array([rows.get(clip_id, prior) for clip_id in ids]), about)


def warn_if_resolution_differs(cards: Sequence[Card], clips: Sequence[Clip]) -> None:
    """Log a warning if the clips are stored at another resolution than a model's training clips were.

    Frames that are scaled from another resolution are sharper or softer than those that the model learned from.
    """
    for size, trained in sorted({(card.config.input.read_size, tuple(card.lineage.sources)) for card in cards}):
        if trained and (other := [source for source in source_sizes(clips, size) if source not in trained]):
            log.warning("The model trained on frames stored at %s; these are at %s.", listing(trained), listing(other))
