"""A video's frame index: which frames it has, when each is shown, and which time ranges are damaged.

Packets are numbered in file order. Frames have positions, in the order in which a sequential decode of the whole
file returns them. That order takes precedence over the timestamps, since many files have wrong ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# As in FFmpeg, a gap of more seconds than this in an MPEG stream means that the clock was reset, and is not a pause.
_MAX_MPEG_GAP = 10
_MIN_PAUSE = 0.5  # seconds
_MAX_REORDER_FRAMES = 32  # a decoder may delay a frame by up to this many frames


@dataclass
class Packets:
    """The container's metadata for the packets of a video stream. Each array has one entry per packet."""

    stamps: np.ndarray  # seconds, on the file's clock; NaN where there is none
    is_key: np.ndarray
    is_hidden: np.ndarray  # decoded but not shown, as at the start of a trimmed file
    is_suspect: np.ndarray  # the demuxer marked the packet as corrupt, having found data missing near it
    offsets: np.ndarray  # in the file, in bytes; -1 where that is not known
    step: float  # the nominal time between frames, in seconds
    is_mpeg_stream: bool  # the container is an MPEG transport stream or program stream
    missing_seconds: float  # how far the packets fall short of the duration that the file states
    is_cut_short: bool

    def __len__(self) -> int:
        return len(self.stamps)

    @property
    def first(self) -> int:
        """Return the number of the first key-frame packet, where decoding can start, or 0 if there is none.

        It is not always packet 0, because a recording may begin between key frames.
        """
        return int(self.is_key.argmax())


@dataclass
class VideoIndex:
    """The packet number, display time and damage flag of each of a video's frames, in display order."""

    packets: np.ndarray  # for each frame, the packet that it comes from
    times: np.ndarray  # when each frame appears, in seconds from the first; and then when the last one ends
    is_lost: np.ndarray  # for each frame: it is damaged, or depends on one that is
    lost: list[tuple[float, float]]  # the damaged time ranges in seconds, including the missing end of a truncated file
    from_decoding: bool  # False if the index was predicted from the timestamps

    @property
    def has_pause(self) -> bool:
        """Return whether any frame lasts over half a second and over four times the median frame interval."""
        steps = np.diff(self.times)
        return bool(len(steps) and steps.max() > max(_MIN_PAUSE, 4 * np.median(steps)))


def continuous_times(packets: Packets) -> np.ndarray:
    """Return each packet's time in seconds from 0, as (packets,), with resets of the file's clock removed.

    After a reset, the later part continues where the earlier one ended. If any timestamp is missing, or all are
    equal, the packets are spaced at the nominal frame interval.
    """
    stamps = packets.stamps
    if np.isnan(stamps).any() or not np.ptp(stamps):
        return np.arange(len(stamps)) * packets.step
    restarts, latest = [0], -np.inf
    max_reorder_seconds = max(1.0, _MAX_REORDER_FRAMES * packets.step)
    for number, (stamp, is_key) in enumerate(zip(stamps.tolist(), packets.is_key.tolist(), strict=True)):
        # A key frame is shown after every frame that was decoded before it.
        goes_back = (
            stamp <= latest if is_key else stamp < latest - max_reorder_seconds and stamp <= stamps[restarts[-1]]
        )
        jumps = packets.is_mpeg_stream and number and stamp > latest + _MAX_MPEG_GAP
        if goes_back or jumps:
            restarts.append(number)
        latest = stamp if goes_back else max(latest, stamp)
    times, end = [], 0.0
    for run in np.split(stamps, restarts[1:]):
        times.append(run - run.min() + end)
        end = times[-1].max() + _last_duration(np.sort(run), packets.step)
    return np.concatenate(times)


def predicted_index(packets: Packets) -> VideoIndex:
    """Build a frame index from the packets' timestamps, without decoding.

    It is valid only for an undamaged file with one frame per packet, whose timestamps give the display order.
    """
    times, numbers = continuous_times(packets), np.arange(len(packets))
    shown = numbers[(numbers >= packets.first) & (times >= times[packets.first]) & ~packets.is_hidden]
    shown = shown[np.argsort(times[shown], kind="stable")]
    return VideoIndex(shown, _frame_boundaries(times[shown], packets.step), np.zeros(len(shown), bool), [], False)


def decoded_index(packets: Packets, shown: Sequence[int], failed: Sequence[int]) -> VideoIndex:
    """Build a frame index, with its damaged time ranges, from the result of decoding the whole file.

    `shown` is the packet number of each decoded frame, and `failed` holds the numbers of the damaged packets.
    """
    order, packet_times = np.array(shown, int), continuous_times(packets)
    times = _frame_boundaries(np.sort(packet_times[order]), packets.step)
    keys = np.flatnonzero(packets.is_key)
    is_lost, lost = np.zeros(len(order), bool), []
    for following_key, damaged in _first_damage_by_next_key(packets, failed, keys).items():
        # The damage lasts until a key frame. Frames that are decoded after that one but shown before it share it.
        affected, recovered = (order >= damaged) & (order < following_key), order >= following_key
        recovered &= np.cumsum(packets.is_key[order] & recovered) > 0
        after = int(recovered.argmax()) if recovered.any() else len(order)
        first = min(after, int(affected.argmax()) if affected.any() else after)
        is_lost[first:after] = True
        start = min(times[first], packet_times[damaged:following_key].min() - packet_times[order].min())
        lost.append((max(0.0, start), max(times[after], start + packets.step)))
    if packets.is_cut_short or len(packets) - 1 in failed:
        end = max([times[-1], *(end for _, end in lost)])
        lost.append((times[-1], end + packets.missing_seconds))
    return VideoIndex(order, times, is_lost, _merge_ranges(lost), True)


def _first_damage_by_next_key(packets: Packets, failed: Sequence[int], keys: np.ndarray) -> dict[int, int]:
    """Return a map from the key frame that ends each damaged range to that range's first damaged packet.

    Both are packet numbers, as are `keys`. Damage that no key frame follows is stored under `len(packets)`.
    """

    def next_key(number: int) -> int:
        """Return the number of the first key-frame packet after `number`, or the packet count if there is none."""
        return int(keys[index]) if (index := np.searchsorted(keys, number, "right")) < len(keys) else len(packets)

    # Where two MPEG streams are concatenated, the demuxer wrongly marks a packet just before the second's key frame.
    suspects = [each for each in np.flatnonzero(packets.is_suspect).tolist() if each >= packets.first]
    at_join = {
        each for each in suspects if packets.is_mpeg_stream and next_key(each) <= min(each + 2, len(packets) - 1)
    }
    return {next_key(each): each for each in sorted({*failed, *suspects} - (at_join - set(failed)), reverse=True)}


def _merge_ranges(ranges: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the time ranges sorted and rounded to milliseconds, with those that overlap or touch merged."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted((round(float(start), 3), round(float(end), 3)) for start, end in ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _frame_boundaries(times: np.ndarray, step: float) -> np.ndarray:
    """Return the frames' start times shifted to begin at 0, followed by the time at which the last frame ends."""
    return np.append(times, times[-1] + _last_duration(times, step)) - times[0] if len(times) else np.zeros(1)


def _last_duration(times: np.ndarray, step: float) -> float:
    """Estimate how long the last frame is shown: the median of the last five frame intervals, or else `step`."""
    return float(np.median(np.diff(times[-6:]))) or step if len(times) > 1 else step
