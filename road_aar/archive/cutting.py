"""Cutting time spans out of indexed footage, as MP4 videos that any browser or player can show."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from road_aar.archive.hits import Hit, IndexedInput
from road_aar.archive.rows import clip_at, footage_fingerprint
from road_aar.data.readers.base import TIME_SLACK, Source, frame_positions_at
from road_aar.data.video_writer import write_video
from road_aar.errors import UserError, reading_error
from road_aar.runtime.progress import progress
from road_aar.storage import outputs

_LONGEST_NAME = 50  # A cut's file name has at most this many characters each of the input's name and the label.


class Cutter:
    """Cuts videos and still frames out of one indexed input.

    The frames are re-encoded, so a cut need not start at a key frame.
    """

    def __init__(self, indexed: IndexedInput) -> None:
        """Open the input's largest stored copy. Raise `UserError` if it is gone or has changed since the scan."""
        clip = clip_at(indexed.path, indexed.fps)
        if not clip.path.exists() or not clip.stored_copies or footage_fingerprint(clip) != indexed.footage:
            raise UserError(f"{indexed.path} is gone or has changed since it was scanned. Restore it, or scan again.")
        self.indexed = indexed
        self.source: Source = max(clip.stored_copies, key=lambda copy: copy.size).framed(stretch=True)
        if indexed.lost_stretches:
            self.source.find_all_damage()
        height, width = self.source.size
        self.size = height, round(width * self.source.pixel_aspect)

    def cut_hit(self, hit: Hit, margin: float, folder: Path) -> Path:
        """Write a hit as a video in `folder`, with `margin` seconds before and after it, and return the file's path.

        The margins stop at the ends of the footage and at damaged stretches.
        """
        activity, start, end, _ = hit.sighting
        lost = self.indexed.lost_stretches
        first = max(start - margin, 0, *(after for _, after in lost if after <= start + TIME_SLACK))
        last = min(end + margin, self.source.times[-1], *(begin for begin, _ in lost if begin >= end - TIME_SLACK))
        return self.cut(round(first, 3), round(float(last), 3), folder, activity)

    def cut(self, start: float, end: float, folder: Path, label: str = "") -> Path:
        """Write the footage from `start` to `end` seconds as an MP4 in `folder`, and return the file's path.

        The file's name is made of the input's name and fingerprint, the times and `label`.
        """
        stem, label = (re.sub(r"[^\w+-]+", "_", each)[:_LONGEST_NAME] for each in (Path(self.indexed.path).stem, label))
        parts = [stem.lstrip("-+"), self.indexed.footage[:8], f"{start:.12g}-{end:.12g}s", label]
        path = folder / f"{'_'.join(filter(None, parts))}.mp4"
        outputs.require_replaceable(path, outputs.CUT, [Path(self.indexed.path)])
        rate = self.source.fps
        times = start + np.arange(max(1, math.ceil((end - start - TIME_SLACK) * rate))) / rate
        write_video(self._pictures(times), path, rate, outputs.signature("search"))
        return path

    def picture(self, time: float) -> Image.Image:
        """Return the frame that a player shows at `time` seconds."""
        (only,) = self._pictures(np.array([time]))
        return only

    def _pictures(self, times: np.ndarray) -> Iterator[Image.Image]:
        """Yield the frame that is shown at each of the ascending `times`, decoding a repeated frame only once."""
        positions, repeats = np.unique(frame_positions_at(self.source, times), return_counts=True)
        with closing(self.source.stream(positions.tolist(), self.size)) as frames:
            for frame, count in zip(frames, repeats, strict=True):
                yield from [Image.fromarray(frame)] * count


def for_each_hit[T](hits: Sequence[Hit], work: Callable[[Cutter, Hit], T], faults: list[str]) -> list[tuple[Hit, T]]:
    """Call `work` with a `Cutter` for each hit, and return the (hit, result) pairs in the order of `hits`.

    Hits are processed input by input, so that each input is opened once. A hit that raises `OSError` or `UserError`
    is left out of the result, and the error's message is appended to `faults`.
    """
    results: dict[int, T] = {}
    open_input = lru_cache(1)(Cutter)
    with progress("cutting", len(hits), "moment") as bar:
        for position, hit in sorted(enumerate(hits), key=lambda pair: pair[1].source.path):
            try:
                results[position] = work(open_input(hit.source), hit)
            except (OSError, UserError) as error:
                faults.append(str(reading_error(error)))
            bar.update()
    return [(hits[position], results[position]) for position in sorted(results)]
