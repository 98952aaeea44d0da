"""Running many models on many clips. A frame is decoded once, and each distinct trunk runs once per window."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from road_aar.config.video import FrameFormat, InputConfig, WindowLength
from road_aar.data.clips import Clip
from road_aar.data.windows import windows
from road_aar.inference.views import View
from road_aar.models.batch_norm_folding import folded
from road_aar.models.video_model import Trunk, VideoModel
from road_aar.runtime import devices
from road_aar.runtime.prefetching import in_turns

MAX_BLOCK = 32
_FLAT_LEVELS = 12  # of 255: the noise of a covered sensor, or of compression

# For each frame format: the frames of a block of clips, and for each length, the windows of each clip as rows
# of positions among those frames.
type Decoded = dict[FrameFormat, tuple[Tensor, dict[WindowLength, list[np.ndarray]]]]


@dataclass
class _Family:
    """A trunk, and the tails and heads on it by their model's position."""

    trunk: Trunk
    seen: InputConfig
    tops: dict[int, nn.Module] = field(default_factory=dict)


class TailAndHead(nn.Module):
    """A copy of all that follows a model's trunk, for inference: from the trunk's features to probabilities."""

    columns: Tensor

    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.network = folded(nn.Sequential(model.tail, model.head), model.backbone)
        self.register_buffer("columns", model.own.clone(), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Gives (windows, the model's classes)."""
        return self.network(features).activities.index_select(1, self.columns).float().sigmoid()


def lengths_by_format(inputs: Iterable[InputConfig]) -> dict[FrameFormat, set[WindowLength]]:
    """What has to be decoded for some models."""
    lengths: dict[FrameFormat, set[WindowLength]] = {}
    for seen in inputs:
        lengths.setdefault(seen.frame_format, set()).add(seen.window)
    return lengths


def windows_per_pass(seen: InputConfig, device: torch.device) -> int:
    return max(1, devices.pixels_per_pass(device) // math.prod(seen.shape))


class Engine:
    """Holds its own copies of `models`, ready for inference on this process's device."""

    def __init__(self, models: Iterable[VideoModel], precision: str) -> None:
        self.device = devices.set_up(self)
        self.precision = devices.choose_precision(precision, self.device)
        families: dict[object, _Family] = {}
        self.count = 0
        for model in models:
            key = model.trunk_key(), model.config.input.window
            if key not in families:
                families[key] = _Family(folded(model.trunk, model.backbone).to(self.device), model.config.input)
            families[key].tops[self.count] = TailAndHead(model).to(self.device)
            self.count += 1
        self.families = list(families.values())
        self.block_size = min(MAX_BLOCK, *(windows_per_pass(family.seen, self.device) for family in self.families))
        self.lengths = lengths_by_format(family.seen for family in self.families)

    def score(
        self, clips: Sequence[Clip], sampling: str, description: str, view: View | None = None
    ) -> Iterator[tuple[Sequence[Clip], list[np.ndarray]]]:
        """Blocks of clips, in order, each with what `run` gives for it.

        Clips go in fixed blocks, which processes take in turns, so scores do not depend on their number.
        """
        size, lengths = self.block_size, self.lengths
        blocks = [clips[start : start + size] for start in range(0, len(clips), size)]
        block_bytes = size * sum(
            3 * math.prod(each.size) * max(len(clip.source(each.size)) for clip in clips) for each in lengths
        )
        read = partial(_decode, lengths=lengths, sampling=sampling, view=view)
        return in_turns(blocks, read, lambda _, decoded: self.run(decoded), self.device, block_bytes, description)

    @torch.inference_mode()
    def run(self, decoded: Decoded) -> list[np.ndarray]:
        """For each model, the probabilities of its classes, averaged over windows: (clips, classes).

        A window of flat frames shows nothing, so it scores 0, whatever a model would make of it.
        """
        on_device = {key: frames.to(self.device, non_blocking=True) for key, (frames, _) in decoded.items()}
        is_flat = {key: _flat_frames(frames.numpy()) for key, (frames, _) in decoded.items()}
        scores: dict[int, np.ndarray] = {}
        for family in self.families:
            frame_format = family.seen.frame_format
            of_clips = decoded[frame_format][1][family.seen.window]
            positions = devices.upload(np.concatenate(of_clips), self.device)
            passes = []
            for part in positions.split(windows_per_pass(family.seen, self.device)):
                with devices.autocast(self.precision, self.device):
                    features = family.trunk(on_device[frame_format][part])
                    passes.append([top(features) for top in family.tops.values()])
            # All models side by side, so that the device is waited for once.
            table = torch.cat([torch.cat(of_pass, 1) for of_pass in passes]).cpu()
            table[torch.from_numpy(is_flat[frame_format][np.concatenate(of_clips)].all(1))] = 0
            means = torch.stack([each.mean(0) for each in table.split([len(each) for each in of_clips])])
            by_model = means.split([each.shape[1] for each in passes[0]], 1)
            scores |= {index: each.numpy() for index, each in zip(family.tops, by_model, strict=True)}
        return [scores[index] for index in range(self.count)]


def _flat_frames(frames: np.ndarray) -> np.ndarray:
    """Which of (N, H, W, 3) have one colour along every row. Rows may differ, since a frame may be padded."""

    def is_flat(some: np.ndarray) -> np.ndarray:
        return np.ptp(some, axis=2).max((1, 2), initial=0) <= _FLAT_LEVELS

    flat = is_flat(frames[:, ::16, ::4])  # a sample rules out nearly every frame
    flat[flat] = is_flat(frames[flat])
    return flat


def _decode(
    clips: Sequence[Clip], lengths: dict[FrameFormat, set[WindowLength]], sampling: str, view: View | None
) -> Decoded:
    decoded: Decoded = {}
    for frame_format, of_size in lengths.items():
        frames, offset = [], 0
        positions: dict[WindowLength, list[np.ndarray]] = {length: [] for length in of_size}
        for clip in clips:
            source = clip.source(*frame_format)
            chosen = {length: windows(len(source), length, sampling) for length in of_size}
            needed = np.unique(np.concatenate([each.ravel() for each in chosen.values()]))
            for length, each in chosen.items():
                positions[length].append(offset + np.searchsorted(needed, each))
            frames.append(source.read(needed, frame_format.size))
            if view:
                view(clip.id, torch.from_numpy(frames[-1]), needed / len(source))
            offset += len(needed)
        decoded[frame_format] = torch.from_numpy(np.concatenate(frames)), positions
    return decoded
