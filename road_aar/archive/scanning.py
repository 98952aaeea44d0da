"""Scoring folders of footage into an index. Only what is new or changed is scored."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
from filelock import BaseFileLock

from road_aar.archive.index import Settings
from road_aar.archive.rows import Input, as_rows_of, footage_fingerprint, rows_of
from road_aar.archive.writer import IndexWriter, release
from road_aar.data.clips import Clip
from road_aar.data.discovery import find_clips
from road_aar.ensemble.model_set import ModelSet
from road_aar.errors import UserError, reading_error
from road_aar.runtime import distributed
from road_aar.runtime.progress import progress

if TYPE_CHECKING:
    from road_aar.pipeline.recognizer import Recogniser

_SAVING_SHARE = 0.03  # of a scan's time, at most. A small index is thus saved after every video
_MOST_UNSAVED = 100  # inputs. Each holds a file open


@dataclass
class ScanSummary:
    scored: int = 0
    unchanged: int = 0  # with the moved and copied inputs, whose scores are taken over
    elsewhere: int = 0  # inputs that other processes were scoring
    forgotten: int = 0
    faults: list[str] = field(default_factory=list)  # a message for each input that could not be scored whole


class Scanner:
    """Any number of processes may scan into one index. Each takes the next input that no other has claimed."""

    def __init__(
        self, model_set: ModelSet, out: Path, precision: str, seconds: float | None, fps: float | None
    ) -> None:
        self.model_set, self.out, self.precision, self.requested_fps = model_set, out, precision, fps
        self.fps, cards = model_set.frame_rate(fps), model_set.cards
        self.settings = Settings(
            model_set.identity,
            float(model_set.segment_seconds(seconds)),
            " and ".join(dict.fromkeys(card.config.input.crop for card in cards)),
            {name: float(model_set.thresholds[name]) for name in model_set.classes},
            sorted({each for card in cards for each in card.lineage.footage}),
        )
        self._summary = ScanSummary()
        self._unsaved: dict[str, pa.Table | None] = {}
        self._failures: dict[str, str] = {}
        self._claims: list[BaseFileLock] = []
        self._save_at = 0.0

    @cached_property
    def _recogniser(self) -> Recogniser:
        """Loaded only once an input needs it."""
        from road_aar.pipeline.recognizer import Recogniser

        return Recogniser(self.model_set, self.precision, self.settings.seconds)

    def scan(self, paths: Sequence[Path]) -> ScanSummary:
        faults: list[UserError] = []
        by_root = {path: find_clips(path, self.fps, on_error=faults.append) for path in paths}
        clips = list({os.path.realpath(clip.path): clip for clip in chain(*by_root.values())}.values())
        if not clips:
            raise UserError("\n".join(map(str, faults)))
        self.model_set.report_assumed_rate(self.requested_fps, clips)
        self._writer = IndexWriter(self.out, self.settings)
        distributed.on_each(lambda: None)  # torchrun's processes join their group before one can be delayed by work
        try:
            with progress("scanning", len(clips), "input") as bar:
                for clip in clips:
                    self._take(replace(clip))  # the copy takes its index of frames with it when it is done
                    bar.update()
                    if time.monotonic() >= self._save_at or len(self._unsaved) >= _MOST_UNSAVED:
                        self._save()
        finally:
            self._save()
        of_each = distributed.on_each(lambda: self._summary)
        scored, failed = sum(each.scored for each in of_each), [text for each in of_each for text in each.faults]
        forgotten = distributed.on_main(lambda: self._forget_deleted([root for root in paths if by_root[root]]))
        if len(of_each) > 1:  # all that one left to the others is done by now
            self._summary.elsewhere, self._summary.unchanged = 0, max(0, len(clips) - scored - len(set(failed)))
        messages = list(dict.fromkeys([*map(str, faults), *failed]))
        return replace(self._summary, scored=scored, forgotten=forgotten, faults=messages)

    def _take(self, clip: Clip) -> None:
        try:
            source = Input.of(clip)
            (source.name + source.path).encode()
        except UnicodeEncodeError:
            self._summary.faults.append(f"The name of {str(clip.path)!a} is not valid UTF-8. Rename it.")
        except (OSError, UserError) as error:
            self._summary.faults.append(str(reading_error(error)))
        else:
            self._add_unless_done(source, clip)

    def _add_unless_done(self, source: Input, clip: Clip) -> None:
        if self._is_current(source):
            self._summary.unchanged += 1
            return
        if not (claim := self._writer.claim(source.path)):
            self._summary.elsewhere += 1
            return
        self._writer.refresh()  # another process may have finished it meanwhile
        if self._is_current(source):
            self._summary.unchanged += 1
            release(claim)
        else:
            self._claims.append(claim)
            self._add(source, clip)

    def _is_current(self, source: Input) -> bool:
        entry = self._writer.entries.get(source.path)
        return entry is not None and entry.stamp == source.stamp

    def _add(self, source: Input, clip: Clip) -> None:
        try:
            footage = footage_fingerprint(clip)
        except (OSError, UserError) as error:
            self._fail(source, str(reading_error(error)))
            return
        if (rows := self._writer.rows_with_content(footage, source.fps)) is not None:
            self._unsaved[source.path] = as_rows_of(source, rows)
            self._summary.unchanged += 1
        elif isinstance(result := self._recogniser.try_clip(clip), UserError):
            self._fail(source, str(result))
        else:
            if result.lost:
                self._fail(source, result.damage)
            self._unsaved[source.path] = rows_of(self._writer.index, source, clip, footage, result)
            self._summary.scored += 1

    def _fail(self, source: Input, reason: str) -> None:
        """The scores of its earlier content go too."""
        self._unsaved[source.path], self._failures[source.path] = None, reason
        self._summary.faults.append(reason)

    def _save(self) -> None:
        if self._unsaved:
            start = time.monotonic()
            self._writer.update(self._unsaved, self._failures)
            self._unsaved, self._failures = {}, {}
            self._save_at = start + (time.monotonic() - start) / _SAVING_SHARE
        while self._claims:
            release(self._claims.pop())

    def _forget_deleted(self, roots: list[Path]) -> int:
        """A missing input may be on a disk that is only unplugged. So it is forgotten only if it lay in one of the
        `roots`, if other files are left in its folder, or if its content is now elsewhere in the index."""
        self._writer.refresh()
        entries, scanned = self._writer.entries, {Path(os.path.realpath(root)) for root in roots}
        missing = {path for path in (*entries, *self._writer.index.failures()) if _is_missing(path)}
        present = {entry.footage for path, entry in entries.items() if path not in missing}
        deleted = [
            path
            for path in missing
            if not scanned.isdisjoint(Path(path).parents)
            or not _is_missing(str(Path(path).parent))
            or (path in entries and entries[path].footage in present)
        ]
        self._writer.update(dict.fromkeys(deleted), {})
        return len(deleted)


def _is_missing(path: str) -> bool:
    """Whether there is nothing at `path`, or only an empty folder."""
    try:
        with os.scandir(path) as inside:
            return next(inside, None) is None
    except OSError as error:
        return isinstance(error, FileNotFoundError)
