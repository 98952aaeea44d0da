"""Cutting footage into overlapping segments of some seconds, and streaming their frames."""

import math
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch

from road_aar.config.video import FrameFormat, WindowLength
from road_aar.data.clips import Clip
from road_aar.data.readers.base import Source, shown_at
from road_aar.data.readers.frames import Size
from road_aar.data.windows import windows
from road_aar.inference.engine import Decoded

# Frames are taken on this grid of seconds, where copies of a video at 10, 20, 30 and 60 a second show the same.
_GRID = 0.1


class Segment(NamedTuple):
    start: float
    end: float


def segments(duration: float, seconds: float) -> list[Segment]:
    """Each overlaps the one before by half. The last ends with the footage."""
    if duration <= seconds + 2e-3:
        return [Segment(0.0, round(duration, 3))]
    # Copies at different rates differ in where their last frame ends, by less than a step of the grid.
    last = np.floor((duration - seconds - 2e-3) / _GRID) * _GRID
    starts = [*np.arange(0, last - 1e-6, seconds / 2), last]
    return [Segment(round(float(start), 3), round(float(start + seconds), 3)) for start in starts]


def sound_segments(source: Source, seconds: float) -> list[Segment]:
    """The segments that touch no lost stretch, and beside each such stretch one that reaches up to it.

    A sound part that is shorter than a segment is one of its own, unless it is under half as long.
    """
    whole = segments(float(source.times[-1]), seconds)
    if not source.lost:
        return whole
    edges = [0.0, *(time for stretch in source.lost for time in stretch), float(source.times[-1])]
    found: set[Segment] = set()
    for start, end in batched(edges, 2, strict=True):
        start = round(math.ceil(start / _GRID - 1e-2) * _GRID, 3)
        if end - start >= seconds / 2:
            found |= {each for each in whole if start <= each.start and each.end <= end}
            inner = segments(end - start, seconds)
            found |= {
                Segment(round(start + each.start, 3), round(start + each.end, 3)) for each in (inner[0], inner[-1])
            }
    return sorted(found)


def positions(source: Source, segment: Segment, seconds: float, length: WindowLength, sampling: str) -> np.ndarray:
    """The segment's windows, (windows, length). Footage of one segment is a clip, as in `predict`.

    A spread window is always taken by time, so that it does not depend on the frame rate.
    """
    if source.times[-1] <= seconds + 2e-3 and not source.lost and not length.spread:
        return windows(len(source), length, sampling)
    is_short = segment.end - segment.start < seconds - 2e-3
    step = (segment.end - segment.start if is_short else seconds) / length.frames
    start = segment.start
    if length.spread and not is_short:  # segments that overlap then share their frames, the last one too
        start = math.ceil(start / step - 0.5) * step
    times = start + step * (np.arange(length.frames) + 0.5)
    return shown_at(source, np.floor(times / _GRID + 1e-2) * _GRID if step >= _GRID else times)[None]


def decoded_blocks(
    clip: Clip,
    blocks: Sequence[Sequence[Segment]],
    seconds: float,
    lengths: Mapping[FrameFormat, set[WindowLength]],
    sampling: str,
) -> Generator[Decoded]:
    """Decodes each frame once, one block ahead, and holds only those that a later block needs."""
    with ExitStack() as stack:
        streams = {
            key: stack.enter_context(closing(_blocks(clip.source(*key), key.size, blocks, seconds, of_size, sampling)))
            for key, of_size in lengths.items()
        }
        pool = stack.enter_context(ThreadPoolExecutor(1))

        def decode() -> Decoded:
            return {key: next(stream) for key, stream in streams.items()}

        ahead = pool.submit(decode)
        for left in reversed(range(len(blocks))):
            decoded = ahead.result()
            if left:
                ahead = pool.submit(decode)
            yield decoded


def _blocks(
    source: Source,
    size: Size,
    blocks: Sequence[Sequence[Segment]],
    seconds: float,
    lengths: set[WindowLength],
    sampling: str,
) -> Generator[tuple[torch.Tensor, dict[WindowLength, list[np.ndarray]]]]:
    chosen = [
        {n: [positions(source, each, seconds, n, sampling) for each in block] for n in lengths} for block in blocks
    ]
    needed = [np.unique(np.concatenate([each.ravel() for part in block.values() for each in part])) for block in chosen]
    order = np.unique(np.concatenate(needed)).tolist()
    held: dict[int, np.ndarray] = {}
    with closing(source.stream(order, size)) as frames:
        coming = zip(order, frames, strict=True)
        for block, wanted in zip(chosen, needed, strict=True):
            held = {position: frame for position, frame in held.items() if position >= wanted[0]}
            while wanted[-1] not in held:
                held.update([next(coming)])
            stacked = torch.from_numpy(np.stack([held[position] for position in wanted]))
            yield stacked, {n: [np.searchsorted(wanted, each) for each in part] for n, part in block.items()}
