"""A preview of training clips with their labels, before and after augmentation."""

from dataclasses import replace
from itertools import compress, cycle
from pathlib import Path

import torch

from road_aar.config.video import Config
from road_aar.data.datasets.base import Dataset
from road_aar.labels.space import NO_EGO
from road_aar.report.crossroads import COLOURS, draw_crossroads
from road_aar.report.sheet import Strip, write_sheet
from road_aar.training.video.batches import Batches
from road_aar.training.video.labelled_clips import LabelledClips


def write_preview(config: Config, dataset: Dataset, clips: int, out: Path) -> None:
    """Write a picture or video to `out` that shows `clips` training clips, each without and with augmentation."""
    training = LabelledClips.of(dataset, config.train.splits)
    config = replace(config, train=replace(config.train, batch_size=clips))

    def strips(title: str, batch_config: Config) -> list[Strip]:
        """Return a strip for each clip of the first batch, captioned with `title` (or the clip's id) and labels."""
        batches = Batches(training, batch_config)
        (batch,) = batches.stream(range(1), torch.device("cpu"))
        assert batch.frames is not None
        result = []
        for row, index in enumerate(batches.rank_indices(0)):
            names = list(compress(config.labels.outputs, batch.targets.activities[row].tolist()))
            ego = int(batch.targets.ego[row])
            labels = "  ".join([*names, *([] if ego == NO_EGO else [f"ego to {config.labels.ego_classes[ego]}"])])
            aside = draw_crossroads(zip(names, cycle(COLOURS)), 128)
            result.append(Strip(f"{title or training.clips[index].id}:  {labels}", batch.frames[row].numpy(), aside))
        return result

    plain = replace(config, augment=replace(config.augment, epochs=0))
    write_sheet(list(zip(strips("", plain), strips("augmented", config), strict=True)), out)
