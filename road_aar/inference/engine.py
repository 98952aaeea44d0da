"""Running many models on many clips. A frame is decoded once, and each distinct trunk runs once per window."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from road_aar.config.sections import FrameFormat, InputConfig, WindowLength
from road_aar.data.clips import Clip
from road_aar.data.windows import windows
from road_aar.inference.views import View
from road_aar.models.batch_norm_folding import fold_batch_norm
from road_aar.models.video_model import Trunk, VideoModel
from road_aar.runtime import devices
from road_aar.runtime.distributed_scoring import score_across_ranks

MAX_BLOCK = 32  # the most clips that are decoded and scored together
_BLANK_TOLERANCE = 12  # in levels out of 255; it allows for the noise of a covered sensor or of compression

# The decoded frames of a block of clips. Each frame format maps to a pair: all the frames, (frames, height, width, 3),
# and for each window length a list with one array per clip, (windows, length), of indices into those frames.
type Decoded = dict[FrameFormat, tuple[Tensor, dict[WindowLength, list[np.ndarray]]]]


@dataclass
class _TrunkGroup:
    """Models that share a trunk and a window length. `tails_and_heads` is keyed by each model's index."""

    trunk: Trunk
    input_config: InputConfig
    tails_and_heads: dict[int, nn.Module] = field(default_factory=dict)


class TailAndHead(nn.Module):
    """An inference-only copy of the layers after a model's trunk, which maps trunk features to probabilities."""

    columns: Tensor

    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.network = fold_batch_norm(nn.Sequential(model.tail, model.head), model.backbone)
        self.register_buffer("columns", model.class_columns.clone(), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return the probabilities of the model's own classes, (windows, classes), in float32."""
        return self.network(features).activities.index_select(1, self.columns).float().sigmoid()


def lengths_by_format(inputs: Iterable[InputConfig]) -> dict[FrameFormat, set[WindowLength]]:
    """Group the models' window lengths by frame format, which tells the decoder what to produce."""
    lengths: dict[FrameFormat, set[WindowLength]] = {}
    for input_config in inputs:
        lengths.setdefault(input_config.frame_format, set()).add(input_config.window)
    return lengths


def windows_per_pass(input_config: InputConfig, device: torch.device) -> int:
    """Return how many windows fit into one forward pass under the device's pixel budget, and at least 1."""
    return max(1, devices.pixels_per_pass(device) // math.prod(input_config.shape))


class Engine:
    """Scores clips with several models at once. Models with identical trunks share one forward pass through it.

    It holds its own inference copies of `models`, on this process's device.
    """

    def __init__(self, models: Iterable[VideoModel], precision: str) -> None:
        self.device = devices.set_up(self)
        self.precision = devices.choose_precision(precision, self.device)
        groups: dict[object, _TrunkGroup] = {}
        self.count = 0
        for model in models:
            key = model.trunk_key(), model.config.input.window
            if key not in groups:
                groups[key] = _TrunkGroup(
                    fold_batch_norm(model.trunk, model.backbone).to(self.device), model.config.input
                )
            groups[key].tails_and_heads[self.count] = TailAndHead(model).to(self.device)
            self.count += 1
        self.groups = list(groups.values())
        self.block_size = min(MAX_BLOCK, *(windows_per_pass(group.input_config, self.device) for group in self.groups))
        self.lengths = lengths_by_format(group.input_config for group in self.groups)

    def score(
        self, clips: Sequence[Clip], sampling: str, description: str, view: View | None = None
    ) -> Iterator[tuple[Sequence[Clip], list[np.ndarray]]]:
        """Decode and score the clips. Yield each block of clips, in order, with one (clips, classes) array per model.

        `sampling` chooses the windows: `all`, `middle` or a number. `description` labels the progress bar, and
        `view` alters the frames before they are scored. The blocks are fixed and the ranks take them in turn, so the
        scores do not depend on the number of processes. Every rank receives every block.
        """
        size, lengths = self.block_size, self.lengths
        blocks = [clips[start : start + size] for start in range(0, len(clips), size)]
        block_bytes = size * sum(
            3 * math.prod(each.size) * max(len(clip.source(each.size)) for clip in clips) for each in lengths
        )
        read = partial(_decode, lengths=lengths, sampling=sampling, view=view)
        return score_across_ranks(
            blocks, read, lambda _, decoded: self.run(decoded), self.device, block_bytes, description
        )

    @torch.inference_mode()
    def run(self, decoded: Decoded) -> list[np.ndarray]:
        """Score one decoded block. Return each model's probabilities, (clips, classes), averaged over windows.

        A window whose frames are all blank shows nothing, so it scores 0, whatever the model would predict.
        """
        on_device = {key: frames.to(self.device, non_blocking=True) for key, (frames, _) in decoded.items()}
        is_blank = {key: _blank_frames(frames.numpy()) for key, (frames, _) in decoded.items()}
        scores: dict[int, np.ndarray] = {}
        for group in self.groups:
            frame_format = group.input_config.frame_format
            clip_windows = decoded[frame_format][1][group.input_config.window]
            positions = devices.upload(np.concatenate(clip_windows), self.device)
            passes = []
            for part in positions.split(windows_per_pass(group.input_config, self.device)):
                with devices.autocast(self.precision, self.device):
                    features = group.trunk(on_device[frame_format][part])
                    passes.append([tail_and_head(features) for tail_and_head in group.tails_and_heads.values()])
            # The models' outputs are concatenated, so that one copy to the CPU synchronizes with the device only once.
            table = torch.cat([torch.cat(outputs, 1) for outputs in passes]).cpu()
            table[torch.from_numpy(is_blank[frame_format][np.concatenate(clip_windows)].all(1))] = 0
            means = torch.stack([each.mean(0) for each in table.split([len(each) for each in clip_windows])])
            by_model = means.split([each.shape[1] for each in passes[0]], 1)
            scores |= {index: each.numpy() for index, each in zip(group.tails_and_heads, by_model, strict=True)}
        return [scores[index] for index in range(self.count)]


def _blank_frames(frames: np.ndarray) -> np.ndarray:
    """Return a mask, (N,), of the frames in (N, H, W, 3) in which every row is nearly one colour.

    Rows may differ from one another, since a frame may be padded above and below.
    """

    def is_blank(pixels: np.ndarray) -> np.ndarray:
        return np.ptp(pixels, axis=2).max((1, 2), initial=0) <= _BLANK_TOLERANCE

    blank = is_blank(frames[:, ::16, ::4])  # A subsample cheaply rules out nearly every frame.
    blank[blank] = is_blank(frames[blank])
    return blank


def _decode(
    clips: Sequence[Clip], lengths: dict[FrameFormat, set[WindowLength]], sampling: str, view: View | None
) -> Decoded:
    """Read the frames that the clips' windows need, and return them with each window's indices into them.

    A frame is read once per frame format, even if several windows use it. `view`, if given, alters the frames.
    """
    decoded: Decoded = {}
    for frame_format, window_lengths in lengths.items():
        frames, offset = [], 0
        positions: dict[WindowLength, list[np.ndarray]] = {length: [] for length in window_lengths}
        for clip in clips:
            source = clip.source(*frame_format)
            windows_by_length = {length: windows(len(source), length, sampling) for length in window_lengths}
            needed = np.unique(np.concatenate([each.ravel() for each in windows_by_length.values()]))
            for length, each in windows_by_length.items():
                positions[length].append(offset + np.searchsorted(needed, each))
            frames.append(source.read(needed, frame_format.size))
            if view:
                view(clip.id, torch.from_numpy(frames[-1]), needed / len(source))
            offset += len(needed)
        decoded[frame_format] = torch.from_numpy(np.concatenate(frames)), positions
    return decoded
