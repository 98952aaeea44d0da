"""Loads the samples of an event dataset as batches of histograms.

Axes: B samples, T time bins, 2 polarities, (H, W) pixels.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from road_aar.errors import UserError, listing
from road_aar.events import gen1
from road_aar.events.config import EventConfig
from road_aar.events.samples import CLASSIFICATION, Sample
from road_aar.runtime import distributed, resources
from road_aar.runtime.devices import upload
from road_aar.runtime.prefetching import load_ahead
from road_aar.runtime.progress import progress


@dataclass
class Batch:
    """A batch of event histograms with its targets. `boxes` is empty for a classification dataset."""

    frames: Tensor  # (B, T, 2, H, W)
    labels: Tensor  # (B, classes): target probabilities
    boxes: list[np.ndarray]  # for detection, (n, 5) per sample: left, top, right and bottom in frame pixels, and class


def list_samples(config: EventConfig, root: Path, split: str, *, optional: bool = False) -> list[Sample]:
    """List the samples of one split of the configured dataset under `root`.

    Raise a `UserError` if the split is empty and not `optional`, or if it has a class that the config does not list.
    """
    if config.detects:
        samples, layout = gen1.list_samples(root, split, 1000 * config.data.window_ms), gen1.LAYOUT
    else:
        list_split, layout = CLASSIFICATION[config.data.dataset]
        samples = list_split(root, split)
    if not samples and not optional:
        raise UserError(
            f"{root} has no {split} samples of {config.data.dataset}. Check --data: the expected layout is {layout}."
        )
    if config.classes and (unknown := sorted({each.label for each in samples} - {*config.classes, ""})):
        raise UserError(f"The {split} split of {root} has classes that the model lacks: {listing(unknown)}.")
    return samples


class Histograms:
    """A data loader that turns samples into batches of histograms, read from disk or preloaded into memory."""

    def __init__(self, samples: Sequence[Sample], config: EventConfig) -> None:
        self.samples, self.config = samples, config
        self.sample_bytes = 4 * config.data.bins * 2 * config.size[0] * config.size[1]
        self._preloaded: Tensor | None = None

    def preload(self) -> None:
        """Read all histograms into memory, if they fit in a quarter of it. Otherwise do nothing.

        Preloading also reveals a damaged file before the first training step.
        """
        if self.sample_bytes * len(self.samples) < resources.memory_bytes() / 4:
            frames = torch.empty(len(self.samples), self.config.data.bins, 2, *self.config.size)
            with progress("reading", len(frames), "sample") as bar:
                for index in range(len(frames)):
                    frames[index] = self._read([index])[0]
                    bar.update()
            self._preloaded = frames

    def box_scale(self, index: int) -> np.ndarray:
        """Return the factors, (5,), that scale a sample's boxes from sensor pixels to frame pixels.

        The last factor is 1, so that the class column stays as it is.
        """
        sensor = self.samples[index].sensor or self.config.size
        return np.append(np.tile(np.divide(self.config.size, sensor)[::-1], 2), 1)

    def stream(
        self, indices_of_step: Callable[[int], list[int]], steps: range, device: torch.device
    ) -> Generator[Batch]:
        """Yield a batch on `device` for each of `steps`, holding the samples that `indices_of_step(step)` lists.

        Unless the histograms were preloaded, upcoming batches are read in the background.
        """
        index_lists: Iterable[list[int]] = map(indices_of_step, steps)
        batch_bytes = self.sample_bytes * self.config.train.batch_size // distributed.count()
        loading = (
            load_ahead(self._read, index_lists, device, batch_bytes)
            if self._preloaded is None
            else (self._preloaded[indices] for indices in index_lists)
        )
        with closing(loading) as loaded:
            for rows, frames in zip(map(indices_of_step, steps), loaded, strict=True):
                labels = [[self.samples[row].label == name for name in self.config.classes] for row in rows]
                boxes = [
                    sensor_boxes * self.box_scale(row)
                    for row in rows
                    if (sensor_boxes := self.samples[row].boxes) is not None
                ]
                yield Batch(frames.to(device, non_blocking=True), upload(labels, device).float(), boxes)

    def _read(self, indices: list[int]) -> Tensor:
        """Read the histograms of these samples from disk, and return them as (B, T, 2, H, W)."""
        return torch.stack([self.samples[index].frames(self.config.data.bins, self.config.size) for index in indices])
