"""Which frames a video has, when each is shown, and which stretches are lost.

Packets are numbered in the order of the file. Frames have positions, in the order in which one plain decode from
start to end gives them. Time stamps never decide that order, since many files have wrong ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_LONGEST_BROADCAST_GAP = 10  # seconds. As in FFmpeg, a longer one in an MPEG stream is a new clock and not a pause
_SHORTEST_PAUSE = 0.5  # seconds
_MOST_REORDERED = 32  # frames by which a decoder may hold one back


@dataclass
class Packets:
    """What the container says about each packet of the video stream. Each array has an entry for each packet."""

    stamps: np.ndarray  # seconds, on the file's clock; NaN where there is none
    is_key: np.ndarray
    is_hidden: np.ndarray  # decoded but not shown, as at the start of a trimmed file
    is_suspect: np.ndarray  # the container found data missing near it
    offsets: np.ndarray  # in the file, in bytes; -1 where that is not known
    step: float  # the nominal time between frames
    is_broadcast: bool
    missing_seconds: float  # by which the packets fall short of the length that the file states
    is_cut_short: bool

    def __len__(self) -> int:
        return len(self.stamps)

    @property
    def first(self) -> int:
        """Where decoding can start. A recording may begin between key frames."""
        return int(self.is_key.argmax())


@dataclass
class VideoIndex:
    packets: np.ndarray  # for each frame, the packet that it comes from
    times: np.ndarray  # when each frame appears, in seconds from the first; and then when the last one ends
    is_lost: np.ndarray  # for each frame: it is damaged, or depends on one that is
    lost: list[tuple[float, float]]  # those stretches in seconds, with a missing end of the file
    from_decoding: bool  # else it was predicted from the time stamps

    @property
    def has_pause(self) -> bool:
        steps = np.diff(self.times)
        return bool(len(steps) and steps.max() > max(_SHORTEST_PAUSE, 4 * np.median(steps)))


def timeline(packets: Packets) -> np.ndarray:
    """Each packet's time on one clock. Where the file's clock restarts, the later part follows the earlier one."""
    stamps = packets.stamps
    if np.isnan(stamps).any() or not np.ptp(stamps):
        return np.arange(len(stamps)) * packets.step
    starts, latest = [0], -np.inf
    reach = max(1.0, _MOST_REORDERED * packets.step)
    for number, (stamp, is_key) in enumerate(zip(stamps.tolist(), packets.is_key.tolist(), strict=True)):
        # A key frame is shown after every frame that was decoded before it.
        goes_back = stamp <= latest if is_key else stamp < latest - reach and stamp <= stamps[starts[-1]]
        jumps = packets.is_broadcast and number and stamp > latest + _LONGEST_BROADCAST_GAP
        if goes_back or jumps:
            starts.append(number)
        latest = stamp if goes_back else max(latest, stamp)
    times, end = [], 0.0
    for run in np.split(stamps, starts[1:]):
        times.append(run - run.min() + end)
        end = times[-1].max() + _last_duration(np.sort(run), packets.step)
    return np.concatenate(times)


def predicted_index(packets: Packets) -> VideoIndex:
    """For a whole file with one frame in each packet, whose time stamps give the order of showing."""
    times, numbers = timeline(packets), np.arange(len(packets))
    shown = numbers[(numbers >= packets.first) & (times >= times[packets.first]) & ~packets.is_hidden]
    shown = shown[np.argsort(times[shown], kind="stable")]
    return VideoIndex(shown, _from_zero(times[shown], packets.step), np.zeros(len(shown), bool), [], False)


def decoded_index(packets: Packets, shown: Sequence[int], failed: Sequence[int]) -> VideoIndex:
    """From a whole decode: the packet of each frame that it gave, and the packets that it found damaged."""
    order, packet_times = np.array(shown, int), timeline(packets)
    times = _from_zero(np.sort(packet_times[order]), packets.step)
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
    return VideoIndex(order, times, is_lost, _joined(lost), True)


def _first_damage_by_next_key(packets: Packets, failed: Sequence[int], keys: np.ndarray) -> dict[int, int]:
    def next_key(number: int) -> int:
        return int(keys[place]) if (place := np.searchsorted(keys, number, "right")) < len(keys) else len(packets)

    # Where two recordings are joined, the container suspects one of the last packets before the second's key frame.
    suspects = [each for each in np.flatnonzero(packets.is_suspect).tolist() if each >= packets.first]
    at_join = {each for each in suspects if packets.is_broadcast and next_key(each) <= min(each + 2, len(packets) - 1)}
    return {next_key(each): each for each in sorted({*failed, *suspects} - (at_join - set(failed)), reverse=True)}


def _joined(stretches: list[tuple[float, float]]) -> list[tuple[float, float]]:
    joined: list[tuple[float, float]] = []
    for start, end in sorted((round(float(start), 3), round(float(end), 3)) for start, end in stretches):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _from_zero(times: np.ndarray, step: float) -> np.ndarray:
    return np.append(times, times[-1] + _last_duration(times, step)) - times[0] if len(times) else np.zeros(1)


def _last_duration(times: np.ndarray, step: float) -> float:
    """The last frame is shown for as long as those just before it."""
    return float(np.median(np.diff(times[-6:]))) or step if len(times) > 1 else step
