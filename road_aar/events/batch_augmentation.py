"""Applies the training augmentations, or a corruption for a robustness test, to a batch of event histograms."""

from dataclasses import replace

from road_aar.events.batches import Batch
from road_aar.events.config import EventConfig
from road_aar.events.transforms import EventDrop, EventMix, Geo, RandomErasing, Rng, ShapeAug
from road_aar.events.warping import ZoomFlip


def augmented(batch: Batch, config: EventConfig, rng: Rng) -> Batch:
    """Return the batch with the training augmentations applied: geometric, EventMix, EventDrop and then ShapeAug.

    ShapeAug comes last, because the rotation would otherwise resample the shapes' edges.
    """
    settings, batch = config.augment, _geo(batch, config, config.augment.zoom, rng)
    if settings.mix:
        batch.frames, batch.labels = EventMix(settings.mix)(batch.frames, batch.labels, rng)
    for transform in (EventDrop(p=settings.drop), ShapeAug(settings.shape_size, settings.polygons, p=settings.shape)):
        if transform.p:
            batch.frames = transform(batch.frames, rng)
    return batch


def corrupted(batch: Batch, config: EventConfig, kind: str, rng: Rng) -> Batch:
    """Return the batch with the test corruption `kind` applied to every sample.

    `geo`, `drop` and `shape` are the paper's test sets, and `polygons` and `erase` are additions. For a detector,
    `drop` means Random Erasing.
    """
    if kind == "geo":
        return _geo(batch, config, 1.0, rng)
    if kind in ("shape", "polygons"):
        return replace(batch, frames=ShapeAug(config.test.shape_size, kind == "polygons")(batch.frames, rng))
    return replace(
        batch, frames=(RandomErasing() if kind == "erase" or config.detects else EventDrop())(batch.frames, rng)
    )


def _geo(batch: Batch, config: EventConfig, zoom_probability: float, rng: Rng) -> Batch:
    """Return the batch with a random geometric augmentation applied.

    Detection zooms and flips the frames with their boxes. Classification shifts, flips and rotates the frames, and
    ignores `zoom_probability`.
    """
    settings = config.augment
    if config.detects:
        frames, boxes = ZoomFlip(zoom_probability, settings.flip)(batch.frames, batch.boxes, rng)
        return Batch(frames, batch.labels, boxes)
    return replace(batch, frames=Geo(settings.shift, settings.flip, settings.degrees)(batch.frames, rng))
