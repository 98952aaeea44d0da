"""Running many models on many clips. A frame is decoded once, and each distinct trunk runs once per window."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from road_aar.config.video import InputConfig
from road_aar.data.clips import Clip
from road_aar.data.readers.frames import Size
from road_aar.data.windows import windows
from road_aar.inference.views import View
from road_aar.models.batch_norm_folding import folded
from road_aar.models.video_model import ActionSlot, Trunk
from road_aar.runtime import devices, distributed
from road_aar.runtime.prefetching import load_ahead
from road_aar.runtime.progress import progress

_MAX_BLOCK = 32

# For each frame size: the frames of a block of clips, and for each length, the windows of each clip as rows
# of positions among those frames.
Decoded = dict[Size, tuple[Tensor, dict[int, list[np.ndarray]]]]


@dataclass
class _Family:
    """A trunk, and the tails and heads on it by their model's position."""

    trunk: Trunk
    seen: InputConfig
    tops: dict[int, nn.Module] = field(default_factory=dict)


def lengths_by_size(inputs: Iterable[InputConfig]) -> dict[Size, set[int]]:
    """What has to be decoded for some models."""
    lengths: dict[Size, set[int]] = {}
    for seen in inputs:
        lengths.setdefault(seen.read_size, set()).add(seen.frames)
    return lengths


class Engine:
    """Holds its own copies of `models`, ready for inference on this process's device."""

    def __init__(self, models: Iterable[ActionSlot], precision: str) -> None:
        self.device = devices.set_up(self)
        self.precision = devices.choose_precision(precision, self.device)
        families: dict[object, _Family] = {}
        self.count = 0
        for model in models:
            key = model.trunk_key()
            if key not in families:
                families[key] = _Family(folded(model.trunk, model.backbone).to(self.device), model.config.input)
            top = folded(nn.Sequential(model.tail, model.head), model.backbone)
            families[key].tops[self.count] = top.to(self.device)
            self.count += 1
        self.families = list(families.values())
        self.block_size = min(_MAX_BLOCK, *map(self._windows_per_pass, self.families))
        self.lengths = lengths_by_size(family.seen for family in self.families)

    def _windows_per_pass(self, family: _Family) -> int:
        return max(1, devices.pixels_per_pass(self.device) // math.prod(family.seen.shape))

    def score(
        self, clips: Sequence[Clip], sampling: str, description: str, view: View | None = None
    ) -> Iterator[tuple[Sequence[Clip], np.ndarray]]:
        """Runs of clips, in order, each with its probabilities: (models, clips, 64), averaged over windows.

        Clips go in fixed blocks, which processes take in turns, so scores do not depend on their number.
        """
        size, lengths = self.block_size, self.lengths
        blocks = [clips[start : start + size] for start in range(0, len(clips), size)]
        block_bytes = size * sum(
            3 * math.prod(each) * max(len(clip.source(each)) for clip in clips) for each in lengths
        )
        own = blocks[distributed.rank() :: distributed.count()]
        read = partial(_decode, lengths=lengths, sampling=sampling, view=view)
        with (
            closing(load_ahead(read, own, self.device, block_bytes)) as decoded,
            progress(description, len(clips), "clip") as bar,
        ):
            for start in range(0, len(blocks), distributed.count()):
                results = distributed.on_each(lambda: self.run(next(decoded, None)))
                for block, values in zip(blocks[start : start + distributed.count()], results, strict=False):
                    bar.update(len(block))
                    yield block, values

    @torch.inference_mode()
    def run(self, decoded: Decoded | None) -> np.ndarray:
        """Probabilities, (models, clips, 64)."""
        if decoded is None:
            return np.empty(0)
        on_device = {size: frames.to(self.device, non_blocking=True) for size, (frames, _) in decoded.items()}
        scores: dict[int, np.ndarray] = {}
        for family in self.families:
            size = family.seen.read_size
            of_clips = decoded[size][1][family.seen.frames]
            positions = torch.from_numpy(np.concatenate(of_clips)).to(self.device)
            logits = []
            for part in positions.split(self._windows_per_pass(family)):
                with devices.autocast(self.precision, self.device):
                    features = family.trunk(on_device[size][part])
                    logits.append(torch.stack([top(features).activities for top in family.tops.values()]))
            by_clip = torch.cat(logits, 1).float().sigmoid().split([len(each) for each in of_clips], 1)
            means = torch.stack([each.mean(1) for each in by_clip], 1).cpu().numpy()
            scores |= dict(zip(family.tops, means, strict=True))
        return np.stack([scores[index] for index in range(self.count)])


def _decode(clips: Sequence[Clip], lengths: dict[Size, set[int]], sampling: str, view: View | None) -> Decoded:
    decoded: Decoded = {}
    for size, of_size in lengths.items():
        frames, offset = [], 0
        positions: dict[int, list[np.ndarray]] = {length: [] for length in of_size}
        for clip in clips:
            source = clip.source(size)
            chosen = {length: windows(len(source), length, sampling) for length in of_size}
            needed = np.unique(np.concatenate([each.ravel() for each in chosen.values()]))
            for length, each in chosen.items():
                positions[length].append(offset + np.searchsorted(needed, each))
            frames.append(source.read(needed, size))
            if view:
                view(clip.id, torch.from_numpy(frames[-1]), needed / len(source))
            offset += len(needed)
        decoded[size] = torch.from_numpy(np.concatenate(frames)), positions
    return decoded
