"""A video file as a source of frames. The frames are those that a sequential decode of the whole file gives.

Three shortcuts save time. The frame index is predicted from the packets where the codec allows it, decoding starts
at a key frame, and H.264 frames that nothing needs are skipped. Every decoded frame is checked against the index. At
the first mismatch, the whole file is decoded to build the true index.
"""

import logging
from collections.abc import Generator, Sequence
from contextlib import closing
from datetime import datetime
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image

from road_aar.data.readers import decord, pyav
from road_aar.data.readers.base import READERS, Source, positions_at
from road_aar.data.readers.frames import Size, cropped, resize_frame
from road_aar.data.readers.video_index import VideoIndex, decoded_index, predicted_index
from road_aar.errors import DamagedVideo, UserError, suggestion
from road_aar.storage.fingerprints import file_fingerprint
from road_aar.storage.limits import MAX_VIDEO_SECONDS, require_frame_size

log = logging.getLogger(__name__)

_ONE_FRAME_PER_PACKET = ("h264", "hevc", "av1", "vp9", "mjpeg", "prores", "dnxhd", "ffv1", "rawvideo")


class _IndexMismatch(Exception):
    """Raised when the decoder reports an error, or returns a different frame from the one that the index expects."""


class Video(Source):
    """A source that decodes its frames from a video file, with PyAV or decord.

    A damaged video can still be opened, and `lost` lists its damaged time ranges. Reading a frame in one of them
    raises `DamagedVideo`.
    """

    def __init__(self, path: Path, reader: str = "pyav") -> None:
        if reader not in READERS:
            raise UserError(f"There is no reader {reader}. {suggestion(reader, READERS)}")
        self.path, self.reader = path, reader
        with pyav.opened(path) as (container, stream):
            codec = stream.codec_context
            require_frame_size(path, codec.height, codec.width)
            if len(streams := pyav.video_streams(container)) > 1:
                chosen = f"stream {stream.index}, of {codec.height}x{codec.width} pixels"
                log.warning("%s has %d video streams. This reads %s.", path, len(streams), chosen)
            self._codec, may_reorder = codec.codec.canonical_name, codec.has_b_frames
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
            self._recorded = pyav.recording_time(container)
            self._packets = packets = pyav.read_packets(path, container, stream)
        self._index = predicted_index(packets)
        self._stamps_reorder = bool((np.diff(self._index.packets) < 0).any())
        looks_intact = packets.is_key.any() and not packets.is_suspect.any() and not packets.is_cut_short
        # If the demuxer silently skips a damaged part, only decoding can tell the gap from a pause in the recording.
        looks_intact = looks_intact and not self._index.has_pause
        # If the codec can reorder frames but the timestamps never do, they may be decoding times, not display times.
        if not looks_intact or self._codec not in _ONE_FRAME_PER_PACKET or (may_reorder and not self._stamps_reorder):
            self._index = self._decoded_index
        if not len(self):
            raise pyav.damage_error(path, "no frame can be decoded")
        if self.times[-1] > MAX_VIDEO_SECONDS:
            raise UserError(f"{path} is over the limit of {MAX_VIDEO_SECONDS // 3600} hours. Split it.")
        self.fps = len(self) / self.times[-1]

    def __len__(self) -> int:
        return len(self._index.packets)

    @property
    def times(self) -> np.ndarray:
        return self._index.times

    @property
    def lost(self) -> list[tuple[float, float]]:
        return self._index.lost

    @property
    def recorded(self) -> datetime | None:
        return self._recorded

    def find_all_damage(self) -> None:
        """Decode the whole video, unless that was already done, so that `lost` lists every damaged time range."""
        self._index = self._decoded_index

    def require_whole(self, start: float = 0, end: float = np.inf) -> None:
        if lost := [(first, last) for first, last in self.lost if first < end and (last > start or last == first)]:
            raise DamagedVideo(self.path, lost)

    @cached_property
    def size(self) -> Size:
        height, width, matrix = self._first_frame_geometry
        return (width, height) if _swaps_axes(matrix) else (height, width)

    @cached_property
    def fingerprint(self) -> str:
        return file_fingerprint(self.path)

    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        read = self._read_with_pyav if self.reader == "pyav" else self._read_with_decord
        with closing(read(positions)) as frames:
            for frame in frames:
                image = cropped(Image.fromarray(frame), self.crop)
                yield np.asarray(resize_frame(image, size, self.stretch, pixel_aspect=self.pixel_aspect))

    @property
    def pixel_aspect(self) -> float:
        return 1 / self._pixel_aspect if self._pixel_aspect != 1 and self._is_sideways else self._pixel_aspect

    @property
    def _is_sideways(self) -> bool:
        """Return whether the frames are stored a quarter turn from upright, which swaps their width and height."""
        return _swaps_axes(self._first_frame_geometry[2])

    @cached_property
    def _decoded_index(self) -> VideoIndex:
        """Return the true frame index, which is built on first use by decoding the whole file."""
        return decoded_index(self._packets, *pyav.decode_all(self.path, self._packets))

    @cached_property
    def _first_frame_geometry(self) -> tuple[int, int, np.ndarray]:
        """Return the first frame's stored height, width and display matrix, which players apply to every frame."""
        last = int(self._index.packets[0])
        first, _ = self._key_frame_before(self._index, 0)
        with closing(pyav.decode_range(self.path, self._packets, first, last)) as frames:
            if frame := next(filter(None, frames), None):
                return frame.height, frame.width, pyav.display_matrix(frame)
        raise pyav.damage_error(self.path, "its first frame cannot be decoded")

    def _read_with_decord(self, positions: Sequence[int]) -> Generator[np.ndarray]:
        """Return a generator of the upright RGB frames at `positions`, at their stored size, decoded by decord.

        decord trusts the timestamps and does not mirror frames. A video that is damaged, is mirrored, or has
        timestamps out of order therefore raises `UserError`.
        """
        stamps = self._packets.stamps[self._index.packets]
        if self.lost or not (np.diff(stamps) > 0).all() or np.linalg.det(self._first_frame_geometry[2]) < 0:
            raise decord.cannot_read(self.path)
        return decord.read_frames(self.path, positions, len(self))

    def _read_with_pyav(self, positions: Sequence[int]) -> Generator[np.ndarray]:
        """Yield the upright RGB frames at ascending `positions`, at their stored size, decoded by PyAV.

        It tries the shortcuts first. After a mismatch, it decodes the remaining frames without them, using the true
        index.
        """
        done = 0
        try:
            for frame in self._decode(self._index, positions, shortcuts=True):
                done += 1
                yield frame
        except _IndexMismatch:
            true_index, remaining = self._decoded_index, np.array(positions[done:])
            if len(true_index.packets) != len(self):  # the positions have shifted, so match frames by time
                remaining = positions_at(true_index.times, self.times[remaining])
            try:
                yield from self._decode(true_index, remaining.tolist(), shortcuts=False)
            except _IndexMismatch:
                raise pyav.damage_error(self.path, "it decodes differently each time") from None

    def _decode(self, index: VideoIndex, positions: Sequence[int], *, shortcuts: bool) -> Generator[np.ndarray]:
        """Yield the upright RGB frames at ascending `positions`, or raise `_IndexMismatch` if they contradict `index`.

        With `shortcuts`, decoding starts at a key frame and may skip frames; otherwise it starts at the beginning.
        Each undamaged part of the video is decoded separately, so that the shortcuts never run into known damage. A
        position in a damaged part raises `DamagedVideo`.
        """
        if index.is_lost[list(positions)].any():
            raise DamagedVideo(self.path, index.lost)
        lost_before = index.is_lost.cumsum()
        for _, part in groupby(positions, lambda position: lost_before[position]):
            pending = list(part)[::-1]  # reversed, so that the next wanted position is the last item
            first_packet, expected = (
                self._key_frame_before(index, pending[-1]) if shortcuts else (self._packets.first, 0)
            )
            skips_frames = shortcuts and self._codec == "h264" and self._stamps_reorder
            needed = set(index.packets[pending].tolist()) if skips_frames else None
            last_packet = int(index.packets[expected : pending[0] + 1].max())
            with closing(pyav.decode_range(self.path, self._packets, first_packet, last_packet, needed)) as frames:
                for frame in frames:
                    if frame is None or frame.is_corrupt:
                        if shortcuts:
                            raise _IndexMismatch
                        if frame is None:
                            continue  # the index knows this error, and no wanted frame depends on it
                    if index.packets[expected] == first_packet != frame.pts:
                        continue  # this frame is decoded after the key frame, but shown before it
                    while skips_frames and index.packets[expected] != frame.pts and expected < pending[-1]:
                        expected += 1
                    if index.packets[expected] != frame.pts:
                        raise _IndexMismatch
                    while pending and pending[-1] == expected:
                        pending.pop()
                        yield _upright(frame.to_ndarray(format="rgb24"), self._first_frame_geometry[2])
                    if not pending:
                        break
                    expected += 1
            if pending:
                raise _IndexMismatch

    def _key_frame_before(self, index: VideoIndex, position: int) -> tuple[int, int]:
        """Return the packet number and the position of the last key frame at or before `position`.

        If there is none, return the first decodable packet and position 0.
        """
        keys = np.flatnonzero(self._packets.is_key[index.packets[: position + 1]])
        return (int(index.packets[keys[-1]]), int(keys[-1])) if len(keys) else (self._packets.first, 0)


def _swaps_axes(matrix: np.ndarray) -> bool:
    """Return whether a display matrix turns the frame by about a quarter turn, which swaps its width and height."""
    return bool(abs(matrix[0, 1]) > abs(matrix[0, 0]))


def _upright(frame: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the frame rotated and mirrored by its display matrix, rounded to the nearest quarter turn."""
    if _swaps_axes(matrix):
        frame, matrix = frame.swapaxes(0, 1), matrix[::-1]
    return frame[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1]
