"""A video file as a source of frames: those of one plain decode from start to end, as a player shows them.

Three shortcuts save time. The index is predicted from the packets where the codec allows; decoding starts at a key
frame; and H.264 frames that nothing needs are skipped. Every decoded frame is checked against the index. At the
first surprise, the file is decoded whole to learn the truth.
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
from road_aar.data.readers.frames import Size, cropped, fit
from road_aar.data.readers.video_index import VideoIndex, decoded_index, predicted_index
from road_aar.errors import DamagedVideo, UserError, suggestion
from road_aar.storage.fingerprints import file_fingerprint
from road_aar.storage.limits import MAX_VIDEO_SECONDS, require_frame_size

log = logging.getLogger(__name__)

_ONE_FRAME_PER_PACKET = ("h264", "hevc", "av1", "vp9", "mjpeg", "prores", "dnxhd", "ffv1", "rawvideo")


class _Surprise(Exception):
    """The decoder gave an error, or another frame than the index has next."""


class Video(Source):
    """A damaged video opens, and lists its `lost` stretches. Reading a frame from one raises `DamagedVideo`."""

    def __init__(self, path: Path, reader: str = "pyav") -> None:
        if reader not in READERS:
            raise UserError(f"There is no reader {reader}. {suggestion(reader, READERS)}")
        self.path, self.reader = path, reader
        with pyav.opened(path) as (container, stream):
            codec = stream.codec_context
            require_frame_size(path, codec.height, codec.width)
            if len(streams := pyav.video_streams(container)) > 1:
                taken = f"stream {stream.index}, of {codec.height}x{codec.width} pixels"
                log.warning("%s has %d video streams. This reads %s.", path, len(streams), taken)
            self._codec, may_reorder = codec.codec.canonical_name, codec.has_b_frames
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
            self._recorded = pyav.recording_time(container)
            self._packets = packets = pyav.read_packets(path, container, stream)
        self._index = predicted_index(packets)
        self._stamps_reorder = bool((np.diff(self._index.packets) < 0).any())
        is_whole = packets.is_key.any() and not packets.is_suspect.any() and not packets.is_cut_short
        # Where the container skips a damaged part in silence, that looks like a pause until it is decoded.
        is_whole = is_whole and not self._index.has_pause
        # If the codec may reorder frames and the stamps never do, they may be those of decoding.
        if not is_whole or self._codec not in _ONE_FRAME_PER_PACKET or (may_reorder and not self._stamps_reorder):
            self._index = self._decoded_index
        if not len(self):
            raise pyav.damaged(path, "no frame can be decoded")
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
        self._index = self._decoded_index

    def require_whole(self, start: float = 0, end: float = np.inf) -> None:
        if lost := [(first, last) for first, last in self.lost if first < end and (last > start or last == first)]:
            raise DamagedVideo(self.path, lost)

    @cached_property
    def size(self) -> Size:
        height, width, matrix = self._first_frame
        return (width, height) if _swaps_axes(matrix) else (height, width)

    @cached_property
    def fingerprint(self) -> str:
        return file_fingerprint(self.path)

    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        with closing(self._with_pyav(positions) if self.reader == "pyav" else self._with_decord(positions)) as frames:
            for frame in frames:
                image = cropped(Image.fromarray(frame), self.crop)
                yield np.asarray(fit(image, size, self.stretch, pixel_aspect=self.pixel_aspect))

    @property
    def pixel_aspect(self) -> float:
        return 1 / self._pixel_aspect if self._pixel_aspect != 1 and self._is_sideways else self._pixel_aspect

    @property
    def _is_sideways(self) -> bool:
        return _swaps_axes(self._first_frame[2])

    @cached_property
    def _decoded_index(self) -> VideoIndex:
        return decoded_index(self._packets, *pyav.decode_all(self.path, self._packets))

    @cached_property
    def _first_frame(self) -> tuple[int, int, np.ndarray]:
        """Its stored height and width, and its display matrix, which players apply to the whole video."""
        last = int(self._index.packets[0])
        with closing(pyav.decode_stretch(self.path, self._packets, self._start(self._index, 0)[0], last)) as frames:
            if frame := next(filter(None, frames), None):
                return frame.height, frame.width, pyav.display_matrix(frame)
        raise pyav.damaged(self.path, "its first frame cannot be decoded")

    def _with_decord(self, positions: Sequence[int]) -> Generator[np.ndarray]:
        """decord trusts the time stamps, and does not mirror."""
        stamps = self._packets.stamps[self._index.packets]
        if self.lost or not (np.diff(stamps) > 0).all() or np.linalg.det(self._first_frame[2]) < 0:
            raise decord.cannot_read(self.path)
        return decord.read_frames(self.path, positions, len(self))

    def _with_pyav(self, positions: Sequence[int]) -> Generator[np.ndarray]:
        done = 0
        try:
            for frame in self._decode(self._index, positions, shortcuts=True):
                done += 1
                yield frame
        except _Surprise:
            truth, rest = self._decoded_index, np.array(positions[done:])
            if len(truth.packets) != len(self):  # take what a player shows at those times
                rest = positions_at(truth.times, self.times[rest])
            try:
                yield from self._decode(truth, rest.tolist(), shortcuts=False)
            except _Surprise:
                raise pyav.damaged(self.path, "it decodes differently each time") from None

    def _decode(self, index: VideoIndex, positions: Sequence[int], *, shortcuts: bool) -> Generator[np.ndarray]:
        """Upright RGB frames. Each sound part of the video is decoded on its own, so the decoder meets no damage."""
        if index.is_lost[list(positions)].any():
            raise DamagedVideo(self.path, index.lost)
        lost_before = index.is_lost.cumsum()
        for _, part in groupby(positions, lambda position: lost_before[position]):
            left = list(part)[::-1]
            first, expected = self._start(index, left[-1]) if shortcuts else (self._packets.first, 0)
            skips = shortcuts and self._codec == "h264" and self._stamps_reorder
            needed = set(index.packets[left].tolist()) if skips else None
            last = int(index.packets[expected : left[0] + 1].max())
            with closing(pyav.decode_stretch(self.path, self._packets, first, last, needed)) as frames:
                for frame in frames:
                    if frame is None or frame.is_corrupt:
                        if shortcuts:
                            raise _Surprise
                        if frame is None:
                            continue  # it is known, and no wanted frame depends on it
                    if index.packets[expected] == first != frame.pts:
                        continue  # decoded after the key frame, but shown before it
                    while skips and index.packets[expected] != frame.pts and expected < left[-1]:
                        expected += 1
                    if index.packets[expected] != frame.pts:
                        raise _Surprise
                    while left and left[-1] == expected:
                        left.pop()
                        yield _upright(frame.to_ndarray(format="rgb24"), self._first_frame[2])
                    if not left:
                        break
                    expected += 1
            if left:
                raise _Surprise

    def _start(self, index: VideoIndex, position: int) -> tuple[int, int]:
        """The packet and the position of the last key frame up to `position`, or else the file's start."""
        keys = np.flatnonzero(self._packets.is_key[index.packets[: position + 1]])
        return (int(index.packets[keys[-1]]), int(keys[-1])) if len(keys) else (self._packets.first, 0)


def _swaps_axes(matrix: np.ndarray) -> bool:
    return bool(abs(matrix[0, 1]) > abs(matrix[0, 0]))


def _upright(frame: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply a display matrix, to the nearest quarter turn."""
    if _swaps_axes(matrix):
        frame, matrix = frame.swapaxes(0, 1), matrix[::-1]
    return frame[:: -1 if matrix[1, 1] < 0 else 1, :: -1 if matrix[0, 0] < 0 else 1]
