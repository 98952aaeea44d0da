"""Low-level video reading with PyAV: listing a file's packets, and decoding all of them or a range."""

from array import array
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import chain
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from road_aar.data.readers.video_index import Packets
from road_aar.errors import UserError
from road_aar.storage.limits import MAX_VIDEO_FRAMES, require_frame_size

# Playlist formats are left out, because they would make FFmpeg open other files or URLs.
_ALLOWED_FORMATS = (
    "asf,avi,dhav,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,obu,ogg,yuv4mpegpipe"
)
_AVI_CHUNK_HEADER = 8  # bytes before a packet's data
_MIN_PROBE_SCORE = 50  # FFmpeg's score, out of 100, for a format that it recognises by more than the file's name


def damage_error(path: Path, reason: str | None) -> UserError:
    """Return the error to raise for a video that is truncated, damaged or not a video at all."""
    return UserError(f"{path} is cut short, damaged or not a video ({reason}). Restore it, or leave it out.")


@contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    """Open a video file, and yield its container and best video stream. FFmpeg's errors become a `UserError`."""
    try:
        with av.open(f"file:{path}", container_options={"format_whitelist": _ALLOWED_FORMATS}) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context:
                raise UserError(f"{path} holds no video that can be decoded.")
            yield container, stream
    except av.FFmpegError as error:
        raise damage_error(path, error.strerror) from error


def is_video(path: Path) -> bool:
    """Return whether FFmpeg recognises the file's content as a video. Use it when the suffix is inconclusive."""
    with suppress(UserError), opened(path) as (container, _):
        return container.probe_score >= _MIN_PROBE_SCORE
    return False


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the container's video streams, leaving out attached cover pictures."""
    return [each for each in container.streams.video if not each.disposition & av.stream.Disposition.attached_pic]


def recording_time(container: InputContainer) -> datetime | None:
    """Return the creation time in the file's metadata, without its time zone, or None if there is none.

    A date in 1990 or earlier is ignored, since it comes from a camera whose clock was never set.
    """
    for key in ("com.apple.quicktime.creationdate", "creation_time"):
        with suppress(ValueError):
            if (time := datetime.fromisoformat(container.metadata.get(key, ""))).year > 1990:
                return time.replace(tzinfo=None)
    return None


def read_packets(path: Path, container: InputContainer, stream: av.VideoStream) -> Packets:
    """Demux the whole file without decoding it, and return the timestamps, flags and offsets of its video packets."""
    table, end, demux_failed = array("d"), 0.0, False
    format_name, step = container.format.name, 1 / float(stream.guessed_rate or 25)
    # FFmpeg times an AVI file's packets by counting them, which goes wrong after lost ones. The file's index does not.
    stamp_by_offset = (
        {each.pos + _AVI_CHUNK_HEADER: each.timestamp for each in stream.index_entries} if format_name == "avi" else {}
    )
    try:
        for packet in (packet for packet in container.demux() if packet.size):
            end = max(end, ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * float(packet.time_base or 0))
            if packet.stream_index == stream.index:
                pts_and_dts = (np.nan if each is None else each for each in (packet.pts, packet.dts))
                table.extend((*pts_and_dts, packet.is_keyframe, packet.is_discard, packet.is_corrupt, _offset(packet)))
                if len(table) > 6 * MAX_VIDEO_FRAMES:
                    raise UserError(f"{path} is over the limit of {MAX_VIDEO_FRAMES:,} frames. Split it.")
    except av.InvalidDataError:
        demux_failed = True
    if not table:
        raise damage_error(path, "it has no frames")
    pts, dts, is_key, is_hidden, is_suspect, offsets = np.frombuffer(table).reshape(-1, 6).T
    # An AVI file stores only decoding timestamps, and an MPEG program stream omits most presentation timestamps.
    stamps = dts if format_name == "avi" or np.isnan(pts).any() else pts
    if len(stamps) < len(stamp_by_offset) and stamp_by_offset.keys() >= set(map(int, offsets)):
        last_counted_stamp, stamps = (
            stamps[-1],
            np.fromiter((stamp_by_offset[int(each)] for each in offsets), np.float64),
        )
        end += (stamps[-1] - last_counted_stamp) * float(stream.time_base or 0)
    missing_seconds, is_cut_short = _measure_truncation(container, stream, len(stamps), end, step)
    return Packets(
        stamps * float(stream.time_base or 0),
        is_key > 0,
        is_hidden > 0,
        is_suspect > 0,
        offsets.astype(np.int64),
        step,
        is_mpeg_stream=format_name in ("mpegts", "mpeg"),
        missing_seconds=missing_seconds,
        is_cut_short=is_cut_short or demux_failed,
    )


def _measure_truncation(
    container: InputContainer, stream: av.VideoStream, packet_count: int, end: float, step: float
) -> tuple[float, bool]:
    """Return how many seconds of the file's stated duration are missing, and whether that means it is truncated.

    `end` is the time at which the packets end, and `step` is the nominal frame interval, both in seconds.
    """
    format_name, stated_duration = container.format.name, (container.duration or 0) / 1e6
    tolerance = np.inf  # formats other than those below state only an estimated duration
    if format_name == "avi":
        stated_duration, tolerance = max(stated_duration, stream.frames * float(stream.time_base or 0)), 1.0
    elif format_name == "matroska,webm":
        tolerance = 0.05 + step
    elif "mov" in format_name and packet_count < stream.frames:
        tolerance = 0.5
    return max(0.0, stated_duration - end), end + tolerance < stated_duration


def decode_all(path: Path, packets: Packets) -> tuple[list[int], list[int]]:
    """Decode the whole video. Return the packet number of each frame in display order, and the damaged packets'
    numbers.

    It uses one thread, because with several the decoder reports an error some packets late.
    """
    shown, failed = [], []
    with opened(path) as (container, stream):
        stream.codec_context.thread_count = 1
        for number, packet in chain(_numbered(container.demux(stream), 0, packets.first, len(packets)), [(-1, None)]):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                failed.append(number % len(packets))
                continue
            shown += [frame.pts or 0 for frame in frames]
            failed += [frame.pts or 0 for frame in frames if frame.is_corrupt]
    return shown, failed


def decode_range(
    path: Path, packets: Packets, first: int, last: int, needed: Collection[int] | None = None
) -> Generator[av.VideoFrame | None]:
    """Decode packets `first` to `last` inclusive, and yield their frames, or None for a packet that fails to decode.

    Each frame's `pts` is the number of its packet. If `needed` is given, other packets are skipped unless they are
    reference frames.
    """
    with opened(path) as (container, stream), _demux_from(path, container, stream, packets, first) as (start, rest):
        stream.codec_context.thread_type = "AUTO"
        for number, packet in chain(_numbered(rest, start, first, last + 1), [(-1, None)]):
            if needed is not None:
                stream.codec_context.skip_frame = "DEFAULT" if number in needed else "NONREF"
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                yield None
                continue
            for frame in frames:
                require_frame_size(path, frame.height, frame.width)
                yield frame


@contextmanager
def _demux_from(
    path: Path, container: InputContainer, stream: av.VideoStream, packets: Packets, wanted: int
) -> Iterator[tuple[int, Iterator[av.Packet]]]:
    """Yield a packet number and an iterator over the file's packets from that number on.

    The number is `wanted` if seeking there succeeds, and otherwise 0. Seeking relies on timestamps, which may be
    wrong, so its result is checked against the packets' byte offsets.
    """
    if wanted <= packets.first or np.isnan(packets.stamps[wanted]) or packets.offsets[wanted] < 0:
        yield 0, container.demux(stream)
        return
    if (remaining := _seek(container, stream, packets, wanted)) is not None:
        yield wanted, remaining
        return
    with opened(path) as (reopened, reopened_stream):
        yield 0, reopened.demux(reopened_stream)


def _seek(container: InputContainer, stream: av.VideoStream, packets: Packets, key: int) -> Iterator[av.Packet] | None:
    """Seek to the key frame in packet number `key`, and return an iterator over the packets from there on.

    Return None if the seek fails, or if the byte offset cannot confirm that it reached that packet.
    """
    # Seeking in an MPEG stream is inexact and goes by decoding time, so aim two seconds early.
    margin = 2 if packets.is_mpeg_stream else 0
    if (packets.offsets == packets.offsets[key]).sum() > 1:
        return None
    with suppress(av.FFmpegError):
        container.seek(round((packets.stamps[key] - margin) / float(stream.time_base or 1)), stream=stream)
        remaining = container.demux(stream)
        packet = next((each for each in remaining if _offset(each) >= packets.offsets[key]), None)
        if packet is not None and _offset(packet) == packets.offsets[key] and packet.is_keyframe:
            return chain([packet], remaining)
    return None


def _numbered(source: Iterator[av.Packet], number: int, first: int, stop: int) -> Iterator[tuple[int, av.Packet]]:
    """Yield (number, packet) for the non-empty packets from `first` up to, but not including, `stop`.

    `number` is the number of the first packet in `source`. Each packet's `pts` is overwritten with its number, so
    that a decoded frame can be traced to its packet.
    """
    for packet in (packet for packet in source if packet.size):
        if number >= first:
            packet.pts, packet.dts = number, None
            yield number, packet
        number += 1
        if number == stop:
            return


def _offset(packet: av.Packet) -> int:
    """Return the packet's byte offset in the file, or -1 if it is unknown."""
    return -1 if packet.pos is None else packet.pos


def display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """Return the (2, 2) matrix by which a player rotates and mirrors the frame: (x, y) goes to (x, y) @ matrix."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2] / 2**16
