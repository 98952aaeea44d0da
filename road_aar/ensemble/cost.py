"""What it costs to score a clip with some of an ensemble's members: operations, with shared trunks counted once."""

from collections.abc import Collection, Mapping, Sequence
from statistics import mean

import torch
from torch.utils.flop_counter import FlopCounterMode

from road_aar.data.clips import Clip
from road_aar.data.windows import windows
from road_aar.ensemble.fusion import Checkpoint
from road_aar.ensemble.score_cache import Source
from road_aar.models.saved import load_model
from road_aar.models.video_model import VideoModel


class Costs:
    def __init__(self, files: Mapping[Checkpoint, Source], clips: Sequence[Clip], sampling: str) -> None:
        self.trunks: dict[object, float] = {}
        self.tops: dict[Checkpoint, tuple[object, float]] = {}
        of_member: dict[str, tuple[float, float]] = {}
        for (name, epoch), source in files.items():
            model = load_model(source.model)
            key, seen = model.trunk_key(), model.config.input
            if name not in of_member:
                count = mean(len(windows(len(clip.source(seen.read_size)), seen.window, sampling)) for clip in clips)
                trunk, top = operations_per_window(model)
                of_member[name] = count * trunk, count * top
            self.trunks[key] = of_member[name][0]
            self.tops[name, epoch] = key, of_member[name][1]

    def operations(self, chosen: Collection[Checkpoint]) -> float:
        tops = [self.tops[checkpoint] for checkpoint in chosen]
        return sum(self.trunks[key] for key in {key for key, _ in tops}) + sum(cost for _, cost in tops)

    def share(self, chosen: Collection[Checkpoint]) -> float:
        return self.operations(chosen) / self.operations(self.tops)


@torch.no_grad()
def operations_per_window(model: VideoModel) -> tuple[int, int]:
    """Of the trunk and of the rest, for one window. The model loses its weights."""
    model.to("meta")
    frames = torch.empty(1, model.config.input.frames, *model.config.input.size, 3, dtype=torch.uint8, device="meta")
    with FlopCounterMode(display=False) as trunk:
        features = model.trunk(frames)
    with FlopCounterMode(display=False) as top:
        model(frames, features)
    return trunk.get_total_flops(), top.get_total_flops()
