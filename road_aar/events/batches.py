"""Batches of histograms, augmented for training or corrupted for a test."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from road_aar.errors import UserError, listing
from road_aar.events import gen1
from road_aar.events.config import EventConfig
from road_aar.events.samples import CLASSIFICATION, Sample
from road_aar.events.transforms import EventDrop, EventMix, Geo, RandomErasing, Rng, ShapeAug
from road_aar.events.warping import ZoomFlip
from road_aar.runtime import distributed, resources
from road_aar.runtime.devices import upload
from road_aar.runtime.prefetching import load_ahead
from road_aar.runtime.progress import progress


@dataclass
class Batch:
    frames: Tensor  # (B, T, 2, H, W)
    labels: Tensor  # (B, classes) probabilities
    boxes: list[np.ndarray]  # for detection: each (n, 5), in the frames' pixels


def list_samples(config: EventConfig, root: Path, split: str, *, optional: bool = False) -> list[Sample]:
    if config.detects:
        samples, layout = gen1.list_samples(root, split, 1000 * config.data.window_ms), gen1.LAYOUT
    else:
        listed, layout = CLASSIFICATION[config.data.dataset]
        samples = listed(root, split)
    if not samples and not optional:
        raise UserError(
            f"{root} has no {split} samples of {config.data.dataset}. Check --data: they lie like {layout}."
        )
    if config.classes and (foreign := sorted({each.label for each in samples} - {*config.classes, ""})):
        raise UserError(f"The {split} split of {root} has classes that the model lacks: {listing(foreign)}.")
    return samples


class Histograms:
    def __init__(self, samples: Sequence[Sample], config: EventConfig) -> None:
        self.samples, self.config = samples, config
        self.sample_bytes = 4 * config.data.bins * 2 * config.size[0] * config.size[1]
        self._kept: Tensor | None = None

    def keep(self) -> None:
        """If they fit in a quarter of the memory, read all now. A damaged file then shows before the first step."""
        if self.sample_bytes * len(self.samples) < resources.memory_bytes() / 4:
            kept = torch.empty(len(self.samples), self.config.data.bins, 2, *self.config.size)
            with progress("reading", len(kept), "sample") as bar:
                for index in range(len(kept)):
                    kept[index] = self._read([index])[0]
                    bar.update()
            self._kept = kept

    def scale(self, index: int) -> np.ndarray:
        """What takes a sample's box from its sensor to the frames."""
        sensor = self.samples[index].sensor or self.config.size
        return np.append(np.tile(np.divide(self.config.size, sensor)[::-1], 2), 1)

    def stream(self, indices: Callable[[int], list[int]], steps: range, device: torch.device) -> Generator[Batch]:
        keys: Iterable[list[int]] = map(indices, steps)
        batch_bytes = self.sample_bytes * self.config.train.batch_size // distributed.count()
        loading = (
            load_ahead(self._read, keys, device, batch_bytes)
            if self._kept is None
            else (self._kept[key] for key in keys)
        )
        with closing(loading) as loaded:
            for rows, frames in zip(map(indices, steps), loaded, strict=True):
                labels = [[self.samples[row].label == name for name in self.config.classes] for row in rows]
                boxes = [own * self.scale(row) for row in rows if (own := self.samples[row].boxes) is not None]
                yield Batch(frames.to(device, non_blocking=True), upload(labels, device).float(), boxes)

    def _read(self, indices: list[int]) -> Tensor:
        return torch.stack([self.samples[index].frames(self.config.data.bins, self.config.size) for index in indices])


def augmented(batch: Batch, config: EventConfig, rng: Rng) -> Batch:
    """Geo, Mix, Drop and Shape. Shapes come last, or the rotation would resample their edges."""
    settings, batch = config.augment, _geo(batch, config, config.augment.zoom, rng)
    if settings.mix:
        batch.frames, batch.labels = EventMix(settings.mix)(batch.frames, batch.labels, rng)
    for transform in (EventDrop(p=settings.drop), ShapeAug(settings.shape_size, settings.polygons, p=settings.shape)):
        if transform.p:
            batch.frames = transform(batch.frames, rng)
    return batch


def corrupted(batch: Batch, config: EventConfig, kind: str, rng: Rng) -> Batch:
    """One of the paper's test sets, in which every sample is changed; or one of two that it does not have."""
    if kind == "geo":
        return _geo(batch, config, 1.0, rng)
    if kind in ("shape", "polygons"):
        return replace(batch, frames=ShapeAug(config.test.shape_size, kind == "polygons")(batch.frames, rng))
    return replace(
        batch, frames=(RandomErasing() if kind == "erase" or config.detects else EventDrop())(batch.frames, rng)
    )


def _geo(batch: Batch, config: EventConfig, zoom: float, rng: Rng) -> Batch:
    settings = config.augment
    if config.detects:
        frames, boxes = ZoomFlip(zoom, settings.flip)(batch.frames, batch.boxes, rng)
        return Batch(frames, batch.labels, boxes)
    return replace(batch, frames=Geo(settings.shift, settings.flip, settings.degrees)(batch.frames, rng))
