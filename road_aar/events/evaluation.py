"""Scoring a spiking model, on clean or corrupted samples."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from road_aar.events.batches import Batch, Histograms, corrupted, list_samples
from road_aar.events.config import EventConfig
from road_aar.events.gen1 import box_metrics
from road_aar.events.resnet import SpikingResNet
from road_aar.events.spiking import SpikingModel
from road_aar.events.ssd import SpikingSSD, detections
from road_aar.models.card import read_card_as
from road_aar.models.saved import load_weights
from road_aar.runtime import devices, distributed
from road_aar.runtime.progress import progress
from road_aar.storage.run_folder import model_file

_BLOCK = 16  # fixed, so that every model meets the same corruptions


def build_spiking_model(config: EventConfig) -> SpikingModel:
    return SpikingSSD(config) if config.detects else SpikingResNet(config)


def evaluate(
    run: Path, root: Path, split: str = "test", corruption: str | None = None, precision: str = "auto"
) -> dict[str, Any]:
    """`run` is a run folder or a saved model."""
    path = model_file(run)
    card = read_card_as(EventConfig, path)
    samples = list_samples(card.config, root, split)
    model = load_weights(build_spiking_model(card.config), path, card).to(devices.device())
    about = {"dataset": card.config.data.dataset, "split": split, "samples": len(samples), "corruption": corruption}
    about["held_out"] = not card.lineage.has_seen(split, [sample.id for sample in samples])
    return measured(model, Histograms(samples, card.config), precision, corruption) | about


@torch.no_grad()
def measured(
    model: SpikingModel,
    data: Histograms,
    precision: str,
    corruption: str | None = None,
    after_block: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Top-1 and top-5 accuracy, or COCO's AP. Processes take blocks of samples in turns."""
    device, config, count = devices.set_up(model), model.config, len(data.samples)
    precision, starts = devices.choose_precision(precision, device), range(0, count, _BLOCK)
    own = starts[distributed.rank() :: distributed.count()]

    def score(start: int, batch: Batch) -> list[Any]:
        if corruption:
            batch = corrupted(batch, config, corruption, np.random.default_rng(start))
        with devices.autocast(precision, device):
            output = model(batch.frames)
        if not config.detects:  # the place of the right class
            return (
                (output.argsort(dim=1, descending=True) == batch.labels.argmax(1, keepdim=True))
                .nonzero()[:, 1]
                .tolist()
            )
        scales = map(data.scale, range(start, count))
        return [
            (truth / scale, found / np.append(scale, 1))
            for truth, found, scale in zip(batch.boxes, detections(output, config.size), scales, strict=False)
        ]

    results: list[Any] = []
    training = model.training
    model.eval()
    with (
        closing(data.stream(lambda start: list(range(start, min(count, start + _BLOCK))), own, device)) as stream,
        progress("scoring", count, "sample") as bar,
    ):
        blocks = map(score, own, stream, strict=True)
        for _ in starts[:: distributed.count()]:
            results += [each for block in distributed.on_each(lambda: next(blocks, [])) for each in block]
            bar.update(len(results) - bar.n)
            after_block()
    model.train(training)
    if config.detects:
        return box_metrics(data.samples, *zip(*results, strict=True))
    places = np.array(results)
    return {
        "accuracy": float((places < 1).mean()),
        "top5": float((places < 5).mean()) if len(config.classes) > 5 else None,
    }
