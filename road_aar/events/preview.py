"""A preview image of event samples before and after augmentation, with ON events in red and OFF events in blue."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from road_aar.events.batch_augmentation import augmented
from road_aar.events.batches import Batch, Histograms
from road_aar.events.config import EventConfig
from road_aar.events.histogram import OFF, ON
from road_aar.events.training import training_set
from road_aar.report.sheet import Strip, write_sheet


def write_preview(config: EventConfig, root: Path, count: int, out: Path) -> None:
    """Write an image to `out` that shows `count` random training samples, each before and after augmentation."""
    config, samples = training_set(config, root)
    rng = np.random.default_rng(config.train.seed)
    chosen = rng.permutation(len(samples))[:count].tolist()
    (batch,) = Histograms(samples, config).stream(lambda _: chosen, range(1), torch.device("cpu"))
    changed = augmented(batch, config, rng)
    write_sheet(
        [
            (_strip(samples[index].id, batch, row, config), _strip("augmented", changed, row, config))
            for row, index in enumerate(chosen)
        ],
        out,
    )


def _strip(title: str, batch: Batch, row: int, config: EventConfig) -> Strip:
    """Draw sample `row` of the batch as a strip with one picture per time bin, captioned with `title` and its labels.

    For detection, cars are outlined in black and pedestrians in green.
    """
    counts = batch.frames[row].numpy()
    strength = np.minimum(1, counts / (counts.sum() / max(1, np.count_nonzero(counts)) + 1e-9))[..., None]
    pixels = np.clip(245 - strength[:, ON] * (20, 215, 215) - strength[:, OFF] * (215, 150, 20), 0, 255).astype(
        np.uint8
    )
    pictures = [Image.fromarray(frame) for frame in pixels]
    if batch.boxes:
        for picture in pictures:
            for box in batch.boxes[row]:
                ImageDraw.Draw(picture).rectangle(box[:4].tolist(), outline="green" if box[4] else "black")
    shares = zip(config.classes, batch.labels[row].tolist(), strict=True)
    labels = [name if share > 0.995 else f"{share:.2f} {name}" for name, share in shares if share >= 0.005]
    return Strip(f"{title}:  {', '.join(labels)}", np.array(pictures))
