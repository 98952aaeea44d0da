"""Event files, built byte by byte from the descriptions of their formats. An event is (t, x, y, p)."""

import struct


def bin_file(events):
    return b"".join(bytes([x, y, p << 7 | t >> 16, t >> 8 & 255, t & 255]) for t, x, y, p in events)


def dat_file(events, header=b"% Date 2017\n% Version 2\n\x00\x08"):
    return header + b"".join(struct.pack("<II", t, x | y << 14 | p << 28) for t, x, y, p in events)


def aedat2_file(events):
    records = (struct.pack(">II", (127 - x) << 8 | (127 - y) << 1 | 1 - p, t) for t, x, y, p in events)
    return b"#!AER-DAT2.0\r\n# made for a test\r\n" + b"".join(records)


def aedat3_file(events):
    """A packet for each event, with an event that is not valid and unused room; and packets of another type."""
    content = b"#!AER-DAT3.1\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    for t, x, y, p in events:
        content += struct.pack("<HHIIIIII", 0, 1, 8, 4, 0, 1, 1, 1) + b"\xff" * 8
        content += struct.pack("<HHIIIIII", 1, 1, 8, 4, t >> 31, 3, 2, 1)
        content += struct.pack("<II", x << 17 | y << 2 | p << 1 | 1, t & 0x7FFFFFFF) + bytes(8) + b"\xff" * 8
    return content


def aedat4_file(events):
    """Without compression, and with a packet for each event. Header and packets are FlatBuffers."""
    xml = (
        b'<dv version="2.0"><node name="outInfo" path="/mainloop/Recorder/outInfo/"><node name="0" path="/0/">'
        b'<attr key="typeIdentifier" type="string">EVTS</attr><node name="info" path="/0/info/">'
        b'<attr key="sizeX" type="int">128</attr><attr key="sizeY" type="int">128</attr></node></node></node></dv>'
    )
    packets = b""
    for t, x, y, p in events:
        body = struct.pack("<I4s3H2xiI", 16, b"EVTS", 6, 8, 4, 8, 8) + struct.pack("<4xIqhh?3x", 1, t, x, y, p)
        packets += struct.pack("<iII", 0, 4 + len(body), len(body)) + body

    def header(end):
        return struct.pack("<I4s5H6xiiqII", 24, b"IOHE", 10, 20, 4, 8, 16, 16, 0, end, 4, len(xml)) + xml + b"\0"

    size = len(header(0))
    return b"#!AER-DAT4.0\r\n" + struct.pack("<I", size) + header(18 + size + len(packets)) + packets
