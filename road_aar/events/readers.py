"""Readers for the file formats of event recordings: `.bin`, Prophesee's `.dat` and AEDAT."""

import bisect
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from road_aar.errors import UserError
from road_aar.events.histogram import Events
from road_aar.storage.limits import MAX_EVENTS, MAX_STORED_SIDE

_HEADER_BYTES = 2**20
_ORDER_MARGIN = 5000  # records by which an event may be out of time order in its file
_PACKET = struct.Struct("<HHIIIIII")  # the header of an AEDAT 3.1 packet


def damaged_error(path: Path, reason: object) -> UserError:
    """Return a `UserError`, for the caller to raise, which says that the file is truncated or damaged and why."""
    return UserError(f"{path} is cut short or damaged: {reason}. Restore it.")


def _require_event_limit(path: Path, count: int) -> None:
    """Raise a `UserError` if `count` is more events than may be read at once."""
    if count > MAX_EVENTS:
        raise UserError(f"{path} has over {MAX_EVENTS:,} events to read at once, which is the limit. Split it.")


def _read_header(path: Path, prefix: bytes) -> list[bytes]:
    """Return the text lines at the start of a file that begin with `prefix`, including their line endings."""
    with path.open("rb") as stream:
        lines = stream.read(_HEADER_BYTES).split(b"\n")[:-1]
    header = []
    for line in lines:
        if not line.startswith(prefix) or b"\0" in line:
            break
        header.append(line + b"\n")
        if line.strip().lower() in (b"#!end-header", b"% end"):
            break
    return header


def _map_records(path: Path, offset: int, dtype: str, width: int) -> np.ndarray:
    """Memory-map the file from byte `offset` on, and return it as an array of (records, width).

    Raise a `UserError` if there is no record, or if the last one is incomplete.
    """
    count, remainder = divmod(path.stat().st_size - offset, np.dtype(dtype).itemsize * width)
    if remainder or count <= 0:
        raise damaged_error(path, "it ends inside an event" if count > 0 else "it has no events")
    return np.memmap(path, dtype, "r", offset, (count, width))


def read_bin(path: Path) -> Events:
    """Read all events of an N-MNIST or N-Caltech101 `.bin` file, which stores five bytes per event."""
    records = _map_records(path, 0, "u1", 5)
    _require_event_limit(path, len(records))
    x, y, high, middle, low = np.array(records, np.int64).T
    overflow = y == 240  # Such a record is no event: it marks a timestamp overflow.
    t = ((high & 127) << 16 | middle << 8 | low) + 8192 * overflow.cumsum()
    return Events(t, x, y, high >> 7).where(~overflow)


class Dat:
    """A reader for Prophesee's `_td.dat` files, which Gen1 and N-CARS use. It loads only the requested events.

    `size` is the sensor's height and width, or None if the header does not state them.
    """

    def __init__(self, path: Path) -> None:
        self.path, header = path, _read_header(path, b"% ")
        self.offset = sum(map(len, header))
        if header:
            with path.open("rb") as stream:
                stream.seek(self.offset)
                if stream.read(2) not in (b"\x00\x08", b"\x0c\x08"):
                    raise damaged_error(path, "its header is not followed by the type and size of 2D events")
            self.offset += 2
        _map_records(path, self.offset, "<u4", 2)
        stated = {words[1].lower(): words[2] for words in map(bytes.split, header) if len(words) == 3}
        height, width = stated.get(b"height", b""), stated.get(b"width", b"")
        self.size = (int(height[:9]), int(width[:9])) if height.isdigit() and width.isdigit() else None
        if self.size and not 0 < min(self.size) <= max(self.size) <= MAX_STORED_SIDE // 4:
            raise damaged_error(path, f"its header states an implausible sensor size, {self.size[0]}x{self.size[1]}")

    def events(self, span: tuple[int, int] | None = None) -> Events:
        """Read all events or, given a `span` of (start, end) in microseconds, those with start < t <= end.

        Cameras write some events slightly out of order, so a margin of records on each side of the span is searched
        too.
        """
        records = _map_records(self.path, self.offset, "<u4", 2)
        if span:  # `np.searchsorted` would first copy the whole time column, so this uses `bisect`.
            first, after = (bisect.bisect_right(records, moment, key=lambda record: int(record[0])) for moment in span)
            records = records[max(0, first - _ORDER_MARGIN) : after + _ORDER_MARGIN]
        _require_event_limit(self.path, len(records))
        t, data = np.array(records, np.int64).T
        events = Events(t, data & 0x3FFF, data >> 14 & 0x3FFF, data >> 28 & 1)
        return events.where((span[0] < t) & (t <= span[1])) if span else events


def read_aedat(path: Path) -> Events:
    """Read all events of an AEDAT file. Its first line tells whether it has version 2.0, 3.1 or 4.0."""
    header = _read_header(path, b"#")
    version, offset = header[0].strip() if header else b"", sum(map(len, header))
    if version == b"#!AER-DAT2.0":
        records = _map_records(path, offset, ">u4", 2)
        _require_event_limit(path, len(records))
        address, t = np.array(records, np.int64).T
        # These are DVS128 addresses. Axes and polarity are oriented as in spikingjelly's CIFAR10-DVS loader.
        return Events(t, 127 - (address >> 8 & 127), 127 - (address >> 1 & 127), 1 - (address & 1))
    packets = {b"#!AER-DAT3.1": _aedat3_packets, b"#!AER-DAT4.0": _aedat4_packets}.get(version)
    if not packets:
        raise damaged_error(path, "it does not start as AEDAT 2.0, 3.1 or 4.0 does")
    parts, count = [], 0
    for part in packets(path, offset):
        parts.append(part)
        _require_event_limit(path, count := count + len(part.t))
    if not count:
        raise damaged_error(path, "it has no events")
    return Events(*map(np.concatenate, zip(*parts, strict=True)))


def _aedat3_packets(path: Path, offset: int) -> Iterator[Events]:
    """Yield the valid events of each polarity packet in an AEDAT 3.1 file, whose packets begin at byte `offset`."""
    length = path.stat().st_size
    with path.open("rb") as stream:
        while offset < length:
            stream.seek(offset)
            if len(head := stream.read(_PACKET.size)) < _PACKET.size:
                raise damaged_error(path, "it ends inside a packet")
            kind, _, size, _, overflow, capacity, number, _ = _PACKET.unpack(head)
            offset += _PACKET.size + size * capacity
            if offset > length or not size or number > capacity or (kind == 1 and size != 8):
                raise damaged_error(path, "a packet is not whole")
            if kind == 1:  # polarity events
                _require_event_limit(path, number)
                data, t = np.frombuffer(stream.read(8 * number), "<u4").reshape(-1, 2).astype(np.int64).T
                yield Events(overflow << 31 | t, data >> 17, data >> 2 & 0x7FFF, data >> 1 & 1).where(data & 1 == 1)


def _aedat4_packets(path: Path, offset: int) -> Iterator[Events]:
    """Yield the events of each event packet in an AEDAT 4.0 file.

    `offset` is unused, because the `aedat` library parses the header itself.
    """
    import aedat

    _require_complete_aedat4(path)
    try:
        for events in (packet["events"] for packet in aedat.Decoder(path) if "events" in packet):
            yield Events(*(events[name].astype(np.int64) for name in ("t", "x", "y", "on")))
    except BaseException as error:  # A Rust panic in the library does not derive from Exception.
        if isinstance(error, KeyboardInterrupt | GeneratorExit):
            raise
        raise damaged_error(path, error) from error


def _require_complete_aedat4(path: Path) -> None:
    """Raise a `UserError` if an AEDAT 4.0 file is truncated.

    The `aedat` library treats a truncated file as complete, so this checks the packets' lengths against the file's.
    """
    content = _map_records(path, 14, "u1", 1).ravel().data
    try:
        (length,), (table,) = struct.unpack_from("<I", content), struct.unpack_from("<I", content, 4)
        # The header is a FlatBuffer. Its second field says where the packets end, if the recording was closed.
        fields = 4 + table - struct.unpack_from("<i", content, 4 + table)[0]
        size, _, _, field_offset = struct.unpack_from("<4H", content, fields)
        stated = struct.unpack_from("<q", content, 4 + table + field_offset)[0] if size >= 8 and field_offset else -1
        position, end = 4 + length, stated - 14 if stated > 0 else len(content)
        while position < end:
            position += 8 + struct.unpack_from("<II", content, position)[1]
    except struct.error as error:
        raise damaged_error(path, "it ends inside a packet") from error
    if position != end or end > len(content):
        raise damaged_error(path, "it ends inside a packet")
