"""Cutting footage into overlapping segments of a few seconds, and streaming their frames."""

import math
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch

from road_aar.config.sections import FrameFormat, WindowLength
from road_aar.data.clips import Clip
from road_aar.data.readers.base import TIME_SLACK, Source, frame_positions_at
from road_aar.data.readers.frames import Size
from road_aar.data.windows import windows
from road_aar.inference.engine import Decoded

# Frame times are snapped to multiples of this many seconds. At those times, copies of a video at 10, 20, 30 and 60
# frames per second all show the same picture.
_GRID = 0.1


class Segment(NamedTuple):
    """A time span of footage that is scored as one clip, with its start and end in seconds."""

    start: float
    end: float


def segments(duration: float, seconds: float) -> list[Segment]:
    """Cut `duration` seconds of footage into segments that are `seconds` long and overlap by half.

    The last segment is moved back so that it ends with the footage, to within 0.1 s. Footage that is no longer than
    `seconds` gives a single segment.
    """
    if duration <= seconds + TIME_SLACK:
        return [Segment(0.0, round(duration, 3))]
    # The last start is snapped to the grid, since copies at other frame rates differ in duration by less than a step.
    last = np.floor((duration - seconds - TIME_SLACK) / _GRID) * _GRID
    starts = [*np.arange(0, last - 1e-6, seconds / 2), last]
    return [Segment(round(float(start), 3), round(float(start + seconds), 3)) for start in starts]


def undamaged_segments(source: Source, seconds: float) -> list[Segment]:
    """Return the segments that cover the undamaged parts of `source`, in order of time.

    They are the regular segments that avoid every lost stretch, plus one at each end of each undamaged part. An
    undamaged part that is shorter than `seconds` becomes one short segment, or none if it is under half as long.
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
    """Return the frame indices of the segment's windows, as an array of shape (windows, frames).

    Undamaged footage that fits into one segment is sampled as `predict` samples a clip, according to `sampling`.
    Otherwise there is one window, evenly spaced in time. A window with `length.spread` is always sampled by time, so
    that it does not depend on the frame rate.
    """
    if source.times[-1] <= seconds + TIME_SLACK and not source.lost and not length.spread:
        return windows(len(source), length, sampling)
    is_short = segment.end - segment.start < seconds - TIME_SLACK
    step = (segment.end - segment.start if is_short else seconds) / length.frames
    start = segment.start
    if length.spread and not is_short:
        # Snapping the start to a multiple of the step lets overlapping segments share frames, including the last one.
        start = math.ceil(start / step - 0.5) * step
    times = start + step * (np.arange(length.frames) + 0.5)
    return frame_positions_at(source, np.floor(times / _GRID + 1e-2) * _GRID if step >= _GRID else times)[None]


def decoded_blocks(
    clip: Clip,
    blocks: Sequence[Sequence[Segment]],
    seconds: float,
    lengths: Mapping[FrameFormat, set[WindowLength]],
    sampling: str,
) -> Generator[Decoded]:
    """Yield the decoded frames and window indices of each block of segments, in the form that `Engine.run` takes.

    A background thread decodes one block ahead. Each frame is decoded once per frame format, and is kept only while
    a later block may need it.
    """
    with ExitStack() as stack:
        streams = {
            key: stack.enter_context(
                closing(_stream_blocks(clip.source(*key), key.size, blocks, seconds, window_lengths, sampling))
            )
            for key, window_lengths in lengths.items()
        }
        pool = stack.enter_context(ThreadPoolExecutor(1))

        def decode() -> Decoded:
            return {key: next(stream) for key, stream in streams.items()}

        ahead = pool.submit(decode)
        for remaining in reversed(range(len(blocks))):
            decoded = ahead.result()
            if remaining:
                ahead = pool.submit(decode)
            yield decoded


def _stream_blocks(
    source: Source,
    size: Size,
    blocks: Sequence[Sequence[Segment]],
    seconds: float,
    lengths: set[WindowLength],
    sampling: str,
) -> Generator[tuple[torch.Tensor, dict[WindowLength, list[np.ndarray]]]]:
    """Stream `source` once at one size, and yield each block's frames with its windows' indices into them.

    The frames are (frames, height, width, 3). The indices are one (windows, length) array per segment, grouped by
    window length.
    """
    block_windows = [
        {length: [positions(source, each, seconds, length, sampling) for each in block] for length in lengths}
        for block in blocks
    ]
    needed = [
        np.unique(np.concatenate([each.ravel() for part in block.values() for each in part])) for block in block_windows
    ]
    order = np.unique(np.concatenate(needed)).tolist()
    buffered: dict[int, np.ndarray] = {}
    with closing(source.stream(order, size)) as frames:
        incoming = zip(order, frames, strict=True)
        for block, wanted in zip(block_windows, needed, strict=True):
            buffered = {position: frame for position, frame in buffered.items() if position >= wanted[0]}
            while wanted[-1] not in buffered:
                buffered.update([next(incoming)])
            stacked = torch.from_numpy(np.stack([buffered[position] for position in wanted]))
            yield stacked, {length: [np.searchsorted(wanted, each) for each in part] for length, part in block.items()}
