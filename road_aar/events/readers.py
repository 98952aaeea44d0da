"""The file formats of event recordings."""

import bisect
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from road_aar.errors import UserError
from road_aar.events.histogram import Events
from road_aar.storage.limits import MAX_EVENTS, MAX_STORED_SIDE

_HEADER_BYTES = 2**20
_DISORDER = 5000  # places by which an event may stand too early or too late in its file
_PACKET = struct.Struct("<HHIIIIII")


def damaged(path: Path, reason: object) -> UserError:
    return UserError(f"{path} is cut short or damaged: {reason}. Restore it.")


def _require_few(path: Path, count: int) -> None:
    if count > MAX_EVENTS:
        raise UserError(f"{path} has over {MAX_EVENTS:,} events to read at once, which is the limit. Split it.")


def _header(path: Path, mark: bytes) -> list[bytes]:
    """The text lines that start a file, with their line ends."""
    with path.open("rb") as stream:
        lines = stream.read(_HEADER_BYTES).split(b"\n")[:-1]
    header = []
    for line in lines:
        if not line.startswith(mark) or b"\0" in line:
            break
        header.append(line + b"\n")
        if line.strip().lower() in (b"#!end-header", b"% end"):
            break
    return header


def _records(path: Path, offset: int, dtype: str, width: int) -> np.ndarray:
    """The rest of a file, mapped and not read: (events, width)."""
    count, spare = divmod(path.stat().st_size - offset, np.dtype(dtype).itemsize * width)
    if spare or count <= 0:
        raise damaged(path, "it ends inside an event" if count > 0 else "it has no events")
    return np.memmap(path, dtype, "r", offset, (count, width))


def read_bin(path: Path) -> Events:
    """N-MNIST's and N-Caltech101's five bytes an event."""
    records = _records(path, 0, "u1", 5)
    _require_few(path, len(records))
    x, y, high, middle, low = np.array(records, np.int64).T
    overflow = y == 240  # not an event, but a mark that the clock wrapped
    t = ((high & 127) << 16 | middle << 8 | low) + 8192 * overflow.cumsum()
    return Events(t, x, y, high >> 7).where(~overflow)


class Dat:
    """Prophesee's `_td.dat`, of Gen1 and N-CARS. Only the events that are asked for are read."""

    def __init__(self, path: Path) -> None:
        self.path, header = path, _header(path, b"% ")
        self.offset = sum(map(len, header))
        if header:
            with path.open("rb") as stream:
                stream.seek(self.offset)
                if stream.read(2) not in (b"\x00\x08", b"\x0c\x08"):
                    raise damaged(path, "its header is not followed by the type and size of 2D events")
            self.offset += 2
        _records(path, self.offset, "<u4", 2)
        stated = {words[1].lower(): words[2] for words in map(bytes.split, header) if len(words) == 3}
        height, width = stated.get(b"height", b""), stated.get(b"width", b"")
        self.size = (int(height[:9]), int(width[:9])) if height.isdigit() and width.isdigit() else None
        if self.size and not 0 < min(self.size) <= max(self.size) <= MAX_STORED_SIDE // 4:
            raise damaged(path, f"its sensor is {self.size[0]}x{self.size[1]}")

    def events(self, span: tuple[int, int] | None = None) -> Events:
        """All, or those after the span's start and up to its end. Cameras write some a little out of order."""
        records = _records(self.path, self.offset, "<u4", 2)
        if span:  # NumPy's search would first copy the whole column
            first, after = (bisect.bisect_right(records, moment, key=lambda record: int(record[0])) for moment in span)
            records = records[max(0, first - _DISORDER) : after + _DISORDER]
        _require_few(self.path, len(records))
        t, data = np.array(records, np.int64).T
        events = Events(t, data & 0x3FFF, data >> 14 & 0x3FFF, data >> 28 & 1)
        return events.where((span[0] < t) & (t <= span[1])) if span else events


def read_aedat(path: Path) -> Events:
    """Any of versions 2.0, 3.1 and 4.0, which the first line tells apart."""
    header = _header(path, b"#")
    version, offset = header[0].strip() if header else b"", sum(map(len, header))
    if version == b"#!AER-DAT2.0":
        records = _records(path, offset, ">u4", 2)
        _require_few(path, len(records))
        address, t = np.array(records, np.int64).T
        # A DVS128's addresses, turned as spikingjelly turns CIFAR10-DVS.
        return Events(t, 127 - (address >> 8 & 127), 127 - (address >> 1 & 127), 1 - (address & 1))
    packets = {b"#!AER-DAT3.1": _packets_3, b"#!AER-DAT4.0": _packets_4}.get(version)
    if not packets:
        raise damaged(path, "it does not start as AEDAT 2.0, 3.1 or 4.0 does")
    parts, count = [], 0
    for part in packets(path, offset):
        parts.append(part)
        _require_few(path, count := count + len(part.t))
    if not count:
        raise damaged(path, "it has no events")
    return Events(*map(np.concatenate, zip(*parts, strict=True)))


def _packets_3(path: Path, offset: int) -> Iterator[Events]:
    length = path.stat().st_size
    with path.open("rb") as stream:
        while offset < length:
            stream.seek(offset)
            if len(head := stream.read(_PACKET.size)) < _PACKET.size:
                raise damaged(path, "it ends inside a packet")
            kind, _, size, _, overflow, capacity, number, _ = _PACKET.unpack(head)
            offset += _PACKET.size + size * capacity
            if offset > length or not size or number > capacity or (kind == 1 and size != 8):
                raise damaged(path, "a packet is not whole")
            if kind == 1:  # polarity events
                _require_few(path, number)
                data, t = np.frombuffer(stream.read(8 * number), "<u4").reshape(-1, 2).astype(np.int64).T
                yield Events(overflow << 31 | t, data >> 17, data >> 2 & 0x7FFF, data >> 1 & 1).where(data & 1 == 1)


def _packets_4(path: Path, offset: int) -> Iterator[Events]:
    import aedat

    _require_whole_4(path)
    try:
        for events in (packet["events"] for packet in aedat.Decoder(path) if "events" in packet):
            yield Events(*(events[name].astype(np.int64) for name in ("t", "x", "y", "on")))
    except BaseException as error:  # a panic in the library is not an Exception
        if isinstance(error, KeyboardInterrupt | GeneratorExit):
            raise
        raise damaged(path, error) from error


def _require_whole_4(path: Path) -> None:
    """The library takes an early end for the end, so the packets' lengths are checked against the file's."""
    content = _records(path, 14, "u1", 1).ravel().data
    try:
        (length,), (table,) = struct.unpack_from("<I", content), struct.unpack_from("<I", content, 4)
        # The header is a FlatBuffer. Its second field says where the packets end, if the recording was closed.
        fields = 4 + table - struct.unpack_from("<i", content, 4 + table)[0]
        size, _, _, place = struct.unpack_from("<4H", content, fields)
        stated = struct.unpack_from("<q", content, 4 + table + place)[0] if size >= 8 and place else -1
        position, end = 4 + length, stated - 14 if stated > 0 else len(content)
        while position < end:
            position += 8 + struct.unpack_from("<II", content, position)[1]
    except struct.error as error:
        raise damaged(path, "it ends inside a packet") from error
    if position != end or end > len(content):
        raise damaged(path, "it ends inside a packet")
