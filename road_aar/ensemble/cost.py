"""Counts the floating-point operations (FLOPs) that an ensemble's models need to score a clip."""

from collections.abc import Collection, Mapping, Sequence
from statistics import mean

import torch
from torch.utils.flop_counter import FlopCounterMode

from road_aar.data.clips import Clip
from road_aar.data.windows import windows_of
from road_aar.ensemble.fusion import MemberEpoch
from road_aar.ensemble.score_cache import ScoredModel
from road_aar.models.saved import load_model
from road_aar.models.video_model import VideoModel


class Costs:
    """The FLOPs that each saved model of an ensemble needs for an average one of `clips`, with this `sampling`."""

    def __init__(self, files: Mapping[MemberEpoch, ScoredModel], clips: Sequence[Clip], sampling: str) -> None:
        self.trunks: dict[object, float] = {}  # FLOPs per clip, by trunk key
        self.tails_and_heads: dict[MemberEpoch, tuple[object, float]] = {}  # the trunk's key, and FLOPs per clip
        member_flops: dict[str, tuple[float, float]] = {}
        for (name, epoch), source in files.items():
            model = load_model(source.model)
            trunk_key, input_config = model.trunk_key(), model.config.input
            if name not in member_flops:
                windows_per_clip = mean(len(windows_of(clip, input_config, sampling)) for clip in clips)
                trunk, tail_and_head = operations_per_window(model)
                member_flops[name] = windows_per_clip * trunk, windows_per_clip * tail_and_head
            self.trunks[trunk_key] = member_flops[name][0]
            self.tails_and_heads[name, epoch] = trunk_key, member_flops[name][1]

    def operations(self, chosen: Collection[MemberEpoch]) -> float:
        """Return the FLOPs needed to score one clip with the `chosen` saved models. A shared trunk is counted once."""
        entries = [self.tails_and_heads[member_epoch] for member_epoch in chosen]
        return sum(self.trunks[key] for key in {key for key, _ in entries}) + sum(cost for _, cost in entries)

    def share(self, chosen: Collection[MemberEpoch]) -> float:
        """Return the FLOPs of the `chosen` saved models as a fraction of the whole ensemble's."""
        return self.operations(chosen) / self.operations(self.tails_and_heads)


@torch.no_grad()
def operations_per_window(model: VideoModel) -> tuple[int, int]:
    """Return the FLOPs of one window's forward pass through the trunk, and through the tail and head.

    It moves `model` to the meta device, so the model loses its weights.
    """
    model.to("meta")
    frames = torch.empty(1, model.config.input.frames, *model.config.input.size, 3, dtype=torch.uint8, device="meta")
    with FlopCounterMode(display=False) as trunk:
        features = model.trunk(frames)
    with FlopCounterMode(display=False) as tail_and_head:
        model(frames, features)
    return trunk.get_total_flops(), tail_and_head.get_total_flops()
