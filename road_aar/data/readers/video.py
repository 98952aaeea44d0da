"""A video file as a source of frames. Its packets say when each frame appears, so nothing is decoded to list them."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from road_aar.data.readers.base import Source
from road_aar.data.readers.frames import Size, fit
from road_aar.errors import UserError, suggestion
from road_aar.storage.fingerprints import file_fingerprint
from road_aar.storage.limits import MAX_VIDEO_FRAMES, MAX_VIDEO_SECONDS, require_frame_size

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

READERS = ("pyav", "decord")
SUFFIXES = {
    ".3gp",
    ".avi",
    ".flv",
    ".m2ts",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ts",
    ".webm",
    ".wmv",
}
# Playlists are left out: they would have FFmpeg open other files, or addresses.
_CONTAINERS = "asf,avi,flv,gif,h264,hevc,ivf,matroska,mov,mpeg,mpegts,mxf,ogg,yuv4mpegpipe"


class Video(Source):
    def __init__(self, path: Path, reader: str = "pyav") -> None:
        if reader not in READERS:
            raise UserError(f"There is no reader {reader}. {suggestion(reader, READERS)}")
        self.path, self.reader = path, reader
        with self._opened() as (container, stream):
            require_frame_size(path, stream.codec_context.height, stream.codec_context.width)
            self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
            self._ticks, self._times = self._index(container, stream)
        self.fps = len(self) / self._times[-1]

    def __len__(self) -> int:
        return len(self._times) - 1

    @property
    def times(self) -> np.ndarray:
        return self._times

    @cached_property
    def _turns(self) -> int:
        """Quarter turns anticlockwise that set the picture upright."""
        with self._opened() as (container, stream):
            return next((round(frame.rotation / 90) % 4 for frame in container.decode(stream)), 0)

    @cached_property
    def size(self) -> Size:
        with self._opened() as (_, stream):
            return (
                (stream.codec_context.width, stream.codec_context.height)
                if self._turns % 2
                else (stream.codec_context.height, stream.codec_context.width)
            )

    @cached_property
    def fingerprint(self) -> str:
        return file_fingerprint(self.path)

    def stream(self, positions: Sequence[int], size: Size) -> Generator[np.ndarray]:
        aspect = 1 / self._pixel_aspect if self._pixel_aspect != 1 and self._turns % 2 else self._pixel_aspect
        with closing((self._pyav if self.reader == "pyav" else self._decord)(positions)) as frames:
            for frame in frames:
                yield np.asarray(fit(Image.fromarray(frame), size, self.stretch, pixel_aspect=aspect))

    @contextmanager
    def _opened(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        import av

        try:
            with av.open(f"file:{self.path}", container_options={"format_whitelist": _CONTAINERS}) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream) or not stream.codec_context:
                    raise UserError(f"{self.path} holds no video that can be decoded.")
                yield container, stream
        except av.FFmpegError as error:
            raise self._damaged(error.strerror) from error

    def _damaged(self, reason: str | None) -> UserError:
        return UserError(f"{self.path} is cut short, damaged or not a video ({reason}). Restore it, or leave it out.")

    def _index(self, container: InputContainer, stream: VideoStream) -> tuple[np.ndarray | None, np.ndarray]:
        """Each frame's time stamp, unless the file has none; and `times`."""
        stamps: list[int | None] = []
        count, end = 0, 0.0
        for packet in (packet for packet in container.demux() if packet.size):
            end = max(end, float(((packet.pts or 0) + (packet.duration or 0)) * (packet.time_base or 0)))
            if packet.stream_index == stream.index:
                count += 1
                if packet.is_corrupt:
                    raise self._damaged(f"at frame {count}")
                if count > MAX_VIDEO_FRAMES:
                    raise UserError(f"{self.path} is over the limit of {MAX_VIDEO_FRAMES:,} frames. Split it.")
                # A recording may begin between key frames, and a trimmed one holds frames that are not shown.
                if stamps or packet.is_keyframe:
                    stamps.append(-(2**62) if packet.is_discard else packet.pts)
        kind = container.format.name
        if not stamps or ("mov" in kind and count < stream.frames and end + 0.5 < (container.duration or 0) / 1e6):
            raise self._damaged(f"{count} frames are left")
        step = 1 / float(stream.guessed_rate or 25)
        stated = max((container.duration or 0) / 1e6, float(stream.frames * (stream.time_base or 0)))
        if end + {"matroska,webm": 0.05 + step, "avi": 1}.get(kind, np.inf) < stated:
            raise self._damaged(f"it ends at {end:.1f} of {stated:.1f} s")
        if None in stamps or kind == "avi":  # whose stamps follow the order of decoding
            return None, np.arange(len(stamps) + 1) * step
        ticks = np.unique([stamp for stamp in stamps if stamp is not None and stamp >= max(stamps[0] or 0, -(2**61))])
        times = (ticks - ticks[:1]) * float(stream.time_base or 0)
        if not len(times) or times[-1] > MAX_VIDEO_SECONDS:
            raise UserError(f"{self.path} shows no frame, or is over the limit of {MAX_VIDEO_SECONDS // 3600} hours.")
        return ticks, np.append(times, times[-1] + (np.median(np.diff(times)) if len(times) > 1 else step))

    def _pyav(self, positions: Sequence[int]) -> Generator[np.ndarray]:
        left, position, ticks = list(positions)[::-1], -1, self._ticks
        wanted = None if ticks is None else set(ticks[left].tolist())
        with self._opened() as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            for packet in container.demux(stream):
                # A frame that is not wanted need not be decoded, unless others refer to it.
                stream.codec_context.skip_frame = "DEFAULT" if wanted is None or packet.pts in wanted else "NONREF"
                for frame in stream.decode(packet):
                    position = (
                        position + 1 if ticks is None else int(np.searchsorted(ticks, frame.pts or 0, "right")) - 1
                    )
                    if not left:
                        return
                    if position >= 0 and (frame.is_corrupt or position > left[-1]):
                        raise self._damaged(f"at {self.times[min(position, left[-1])]:.1f} s")
                    if position == left[-1]:
                        require_frame_size(self.path, frame.height, frame.width)
                        left.pop()
                        yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
        if left:
            raise self._damaged(f"at {self.times[left[-1]]:.1f} s")

    def _decord(self, positions: Sequence[int]) -> Generator[np.ndarray]:
        """decord may crash if it is imported before CUDA starts, and leaks if a reader lives long."""
        try:
            import decord
        except ImportError as error:
            raise UserError(
                'decord is not installed. In the project\'s folder run `pip install ".[decord]"`, or use --reader pyav.'
            ) from error
        try:
            for start in range(0, len(positions), 64):
                # By default it would put an earlier frame in a damaged one's place.
                reader = decord.VideoReader(str(self.path.resolve()), fault_tol=1e-9)
                if len(reader) != len(self):
                    raise RuntimeError(f"it finds {len(reader)} of {len(self)} frames")
                yield from (reader[position].asnumpy() for position in positions[start : start + 64])
        except (RuntimeError, decord.DECORDError, decord.DECORDLimitReachedError) as error:
            raise UserError(f"decord cannot read {self.path}. Use --reader pyav.") from error
