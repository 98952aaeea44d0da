"""Evaluation of a spiking model on clean or corrupted samples."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from road_aar.events.batch_augmentation import corrupted
from road_aar.events.batches import Batch, Histograms, list_samples
from road_aar.events.config import EventConfig
from road_aar.events.gen1_metrics import box_metrics
from road_aar.events.resnet import SpikingResNet
from road_aar.events.spiking import SpikingModel
from road_aar.events.ssd import SpikingSSD, detections
from road_aar.models.card import read_card_as
from road_aar.models.saved import load_weights
from road_aar.runtime import devices, distributed
from road_aar.runtime.progress import progress
from road_aar.storage.model_locations import resolve_model_file

_BATCH_SIZE = 16  # Corruptions are seeded per batch, so a fixed size gives every model the same ones.


def build_spiking_model(config: EventConfig) -> SpikingModel:
    """Build an untrained model: the SSD detector for a detection dataset, and otherwise the ResNet classifier."""
    return SpikingSSD(config) if config.detects else SpikingResNet(config)


def evaluate(
    run: Path, root: Path, split: str = "test", corruption: str | None = None, precision: str = "auto"
) -> dict[str, Any]:
    """Load a trained model, evaluate it on one split of the dataset at `root`, and return its metrics.

    `run` is a run folder or a saved model. The result also names the dataset, split, sample count and corruption,
    and says in `held_out` whether the samples are new to the model.
    """
    path = resolve_model_file(run)
    card = read_card_as(EventConfig, path)
    samples = list_samples(card.config, root, split)
    model = load_weights(build_spiking_model(card.config), path, card).to(devices.device())
    metadata = {"dataset": card.config.data.dataset, "split": split, "samples": len(samples), "corruption": corruption}
    metadata["held_out"] = not card.lineage.has_seen(split, [sample.id for sample in samples])
    return compute_metrics(model, Histograms(samples, card.config), precision, corruption) | metadata


@torch.no_grad()
def compute_metrics(
    model: SpikingModel,
    data: Histograms,
    precision: str,
    corruption: str | None = None,
    after_batch: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Run the model on all of `data`, and return top-1 and top-5 accuracy or, for a detector, COCO's AP.

    Top-5 accuracy is None with five classes or fewer. The ranks take batches in turn, and every rank gets the full
    result. `after_batch` is called after each round of batches.
    """
    device, config, count = devices.set_up(model), model.config, len(data.samples)
    precision, starts = devices.choose_precision(precision, device), range(0, count, _BATCH_SIZE)
    local_starts = starts[distributed.rank() :: distributed.count()]

    def score(start: int, batch: Batch) -> list[Any]:
        """Run the model on the batch that begins at sample `start`, and return one result for each sample.

        For a classifier, that is the true class's position among the sorted logits, where 0 is the top. For a
        detector, it is the pair of true and detected boxes, in sensor pixels.
        """
        if corruption:
            batch = corrupted(batch, config, corruption, np.random.default_rng(start))
        with devices.autocast(precision, device):
            output = model(batch.frames)
        if not config.detects:
            return (
                (output.argsort(dim=1, descending=True) == batch.labels.argmax(1, keepdim=True))
                .nonzero()[:, 1]
                .tolist()
            )
        scales = map(data.box_scale, range(start, count))
        return [
            (truth / scale, found / np.append(scale, 1))
            for truth, found, scale in zip(batch.boxes, detections(output, config.size), scales, strict=False)
        ]

    results: list[Any] = []
    was_training = model.training
    model.eval()
    with (
        closing(
            data.stream(lambda start: list(range(start, min(count, start + _BATCH_SIZE))), local_starts, device)
        ) as stream,
        progress("scoring", count, "sample") as bar,
    ):
        scored = map(score, local_starts, stream, strict=True)
        for _ in starts[:: distributed.count()]:
            results += [
                each
                for batch_results in distributed.gather_from_ranks(lambda: next(scored, []))
                for each in batch_results
            ]
            bar.update(len(results) - bar.n)
            after_batch()
    model.train(was_training)
    if config.detects:
        return box_metrics(data.samples, *zip(*results, strict=True))
    positions = np.array(results)
    return {
        "accuracy": float((positions < 1).mean()),
        "top5": float((positions < 5).mean()) if len(config.classes) > 5 else None,
    }
