"""Reading a video file with PyAV: its packets, one whole decode, and the frames of a stretch."""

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

# Playlists are left out: they would have FFmpeg open other files, or addresses.
_CONTAINERS = (
    "asf,avi,dhav,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nut,obu,ogg,yuv4mpegpipe"
)
_AVI_HEADER = 8  # bytes before a packet's data
_SURE_PROBE = 50  # of 100: FFmpeg's score for a format that it knows by more than the file's name


def damaged(path: Path, reason: str | None) -> UserError:
    return UserError(f"{path} is cut short, damaged or not a video ({reason}). Restore it, or leave it out.")


@contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        with av.open(f"file:{path}", container_options={"format_whitelist": _CONTAINERS}) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or not stream.codec_context:
                raise UserError(f"{path} holds no video that can be decoded.")
            yield container, stream
    except av.FFmpegError as error:
        raise damaged(path, error.strerror) from error


def is_video(path: Path) -> bool:
    """By its content, for a file whose name does not tell."""
    with suppress(UserError), opened(path) as (container, _):
        return container.probe_score >= _SURE_PROBE
    return False


def video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Without cover pictures."""
    return [each for each in container.streams.video if not each.disposition & av.stream.Disposition.attached_pic]


def recording_time(container: InputContainer) -> datetime | None:
    """The clock time that the file states, without its zone. A camera whose clock was never set states none."""
    for key in ("com.apple.quicktime.creationdate", "creation_time"):
        with suppress(ValueError):
            if (time := datetime.fromisoformat(container.metadata.get(key, ""))).year > 1990:
                return time.replace(tzinfo=None)
    return None


def read_packets(path: Path, container: InputContainer, stream: av.VideoStream) -> Packets:
    """Go through the file without decoding it."""
    table, end, broke_off = array("d"), 0.0, False
    kind, step = container.format.name, 1 / float(stream.guessed_rate or 25)
    # FFmpeg times an AVI file's packets by counting them, which goes wrong after lost ones. The file's index does not.
    indexed = {each.pos + _AVI_HEADER: each.timestamp for each in stream.index_entries} if kind == "avi" else {}
    try:
        for packet in (packet for packet in container.demux() if packet.size):
            end = max(end, ((packet.pts or packet.dts or 0) + (packet.duration or 0)) * float(packet.time_base or 0))
            if packet.stream_index == stream.index:
                both = (np.nan if each is None else each for each in (packet.pts, packet.dts))
                table.extend((*both, packet.is_keyframe, packet.is_discard, packet.is_corrupt, _offset(packet)))
                if len(table) > 6 * MAX_VIDEO_FRAMES:
                    raise UserError(f"{path} is over the limit of {MAX_VIDEO_FRAMES:,} frames. Split it.")
    except av.InvalidDataError:
        broke_off = True
    if not table:
        raise damaged(path, "it has no frames")
    shown_at, decoded_at, is_key, is_hidden, is_suspect, offsets = np.frombuffer(table).reshape(-1, 6).T
    # An AVI file stores only when each packet is decoded, and an MPEG program stream leaves out most other stamps.
    stamps = decoded_at if kind == "avi" or np.isnan(shown_at).any() else shown_at
    if len(stamps) < len(indexed) and indexed.keys() >= set(map(int, offsets)):
        counted, stamps = stamps[-1], np.fromiter((indexed[int(each)] for each in offsets), np.float64)
        end += (stamps[-1] - counted) * float(stream.time_base or 0)
    missing, is_cut_short = _shortfall(container, stream, len(stamps), end, step)
    return Packets(
        stamps * float(stream.time_base or 0),
        is_key > 0,
        is_hidden > 0,
        is_suspect > 0,
        offsets.astype(np.int64),
        step,
        is_broadcast=kind in ("mpegts", "mpeg"),
        missing_seconds=missing,
        is_cut_short=is_cut_short or broke_off,
    )


def _shortfall(
    container: InputContainer, stream: av.VideoStream, count: int, end: float, step: float
) -> tuple[float, bool]:
    """By how much the packets, which reach to `end`, fall short of the stated length; and whether that means a cut."""
    kind, stated = container.format.name, (container.duration or 0) / 1e6
    slack = np.inf  # other files state only an estimate
    if kind == "avi":
        stated, slack = max(stated, stream.frames * float(stream.time_base or 0)), 1.0
    elif kind == "matroska,webm":
        slack = 0.05 + step
    elif "mov" in kind and count < stream.frames:
        slack = 0.5
    return max(0.0, stated - end), end + slack < stated


def decode_all(path: Path, packets: Packets) -> tuple[list[int], list[int]]:
    """Decode from start to end. Gives the packet of each frame, and the packets that are damaged.

    It takes one thread, since with several a decoder reports an error some packets late.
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


def decode_stretch(
    path: Path, packets: Packets, first: int, last: int, needed: Collection[int] | None = None
) -> Generator[av.VideoFrame | None]:
    """The frames of packets `first` to `last`. Each has its packet's number as its `pts`. None stands for an error.

    With `needed`, a packet that is not among those is skipped if no other frame refers to it.
    """
    with opened(path) as (container, stream), _from_packet(path, container, stream, packets, first) as (start, rest):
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
def _from_packet(
    path: Path, container: InputContainer, stream: av.VideoStream, packets: Packets, wanted: int
) -> Iterator[tuple[int, Iterator[av.Packet]]]:
    """The file's packets from `wanted` or from an earlier one, with the number of the first.

    Seeking goes by time stamps, which may be wrong, so its result is checked against the packets' places in the file.
    """
    if wanted <= packets.first or np.isnan(packets.stamps[wanted]) or packets.offsets[wanted] < 0:
        yield 0, container.demux(stream)
        return
    if (rest := _seek(container, stream, packets, wanted)) is not None:
        yield wanted, rest
        return
    with opened(path) as (again, same_stream):
        yield 0, again.demux(same_stream)


def _seek(container: InputContainer, stream: av.VideoStream, packets: Packets, key: int) -> Iterator[av.Packet] | None:
    early = 2 if packets.is_broadcast else 0  # seconds; these files are searched by decoding time, and not exactly
    if (packets.offsets == packets.offsets[key]).sum() > 1:
        return None
    with suppress(av.FFmpegError):
        container.seek(round((packets.stamps[key] - early) / float(stream.time_base or 1)), stream=stream)
        rest = container.demux(stream)
        packet = next((each for each in rest if _offset(each) >= packets.offsets[key]), None)
        if packet is not None and _offset(packet) == packets.offsets[key] and packet.is_keyframe:
            return chain([packet], rest)
    return None


def _numbered(source: Iterator[av.Packet], number: int, first: int, after: int) -> Iterator[tuple[int, av.Packet]]:
    """Packets `first` up to `after`, of a `source` that starts at `number`. The number replaces their time stamps."""
    for packet in (packet for packet in source if packet.size):
        if number >= first:
            packet.pts, packet.dts = number, None
            yield number, packet
        number += 1
        if number == after:
            return


def _offset(packet: av.Packet) -> int:
    return -1 if packet.pos is None else packet.pos


def display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """How a player turns and mirrors the frame: a point (x, y) goes to (x, y) @ matrix."""
    stored = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if stored is None else np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2] / 2**16
