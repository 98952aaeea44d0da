"""Scoring folders of footage into an index. Only the inputs that are new or have changed are scored."""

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

from road_aar.archive.index import IndexSettings
from road_aar.archive.rows import Input, footage_fingerprint, recognition_to_rows, rows_reassigned_to
from road_aar.archive.writer import IndexWriter, release
from road_aar.data.clips import Clip
from road_aar.data.discovery import find_clips
from road_aar.ensemble.model_set import ModelSet
from road_aar.errors import UserError, reading_error
from road_aar.runtime import distributed
from road_aar.runtime.progress import progress

if TYPE_CHECKING:
    from road_aar.pipeline.recognizer import Recogniser

# Saves are spaced so that they take this share of a scan's time at most. A small index is saved after every video.
_SAVING_SHARE = 0.03
_MOST_UNSAVED = 100  # This many unsaved inputs force a save, since each keeps a lock file open.


@dataclass
class ScanSummary:
    """The outcome of a scan: how many inputs were scored, skipped or removed, and what failed."""

    scored: int = 0
    unchanged: int = 0  # This includes moved and copied inputs, whose scores are reused.
    elsewhere: int = 0  # inputs that other processes were scoring
    forgotten: int = 0  # deleted inputs that were removed from the index
    faults: list[str] = field(default_factory=list)  # a message for each input that could not be scored in full


class Scanner:
    """Scores footage with a model or an ensemble, and stores the scores in the index folder `out`.

    Any number of processes may scan into one index. Each takes the next input that no other has claimed.
    """

    def __init__(
        self, model_set: ModelSet, out: Path, precision: str, seconds: float | None, fps: float | None
    ) -> None:
        self.model_set, self.out, self.precision, self.requested_fps = model_set, out, precision, fps
        self.fps, cards = model_set.frame_rate(fps), model_set.cards
        self.settings = IndexSettings(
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
        """Load the models on first use, so that a scan with nothing to score never loads them."""
        from road_aar.pipeline.recognizer import Recogniser

        return Recogniser(self.model_set, self.precision, self.settings.seconds)

    def scan(self, paths: Sequence[Path]) -> ScanSummary:
        """Bring the index up to date with the footage under `paths`, and return a summary of what was done.

        New and changed inputs are scored, and deleted ones are removed. Unreadable inputs are listed in the
        summary's `faults`. Raise `UserError` if no input is found at all.
        """
        faults: list[UserError] = []
        by_root = {path: find_clips(path, self.fps, on_error=faults.append) for path in paths}
        clips = list({os.path.realpath(clip.path): clip for clip in chain(*by_root.values())}.values())
        if not clips:
            raise UserError("\n".join(map(str, faults)))
        self.model_set.report_assumed_rate(self.requested_fps, clips)
        self._writer = IndexWriter(self.out, self.settings)
        # Under torchrun, all ranks join the process group now, before a long input can delay one of them.
        distributed.gather_from_ranks(lambda: None)
        try:
            with progress("scanning", len(clips), "input") as bar:
                for clip in clips:
                    self._scan_input(replace(clip))  # It is a copy, so that its frame index is freed afterwards.
                    bar.update()
                    if time.monotonic() >= self._save_at or len(self._unsaved) >= _MOST_UNSAVED:
                        self._save()
        finally:
            self._save()
        summaries = distributed.gather_from_ranks(lambda: self._summary)
        scored, failed = sum(each.scored for each in summaries), [text for each in summaries for text in each.faults]
        forgotten = distributed.on_main(lambda: self._forget_deleted([root for root in paths if by_root[root]]))
        if len(summaries) > 1:  # Whatever one rank left to the others is done by now.
            self._summary.elsewhere, self._summary.unchanged = 0, max(0, len(clips) - scored - len(set(failed)))
        messages = list(dict.fromkeys([*map(str, faults), *failed]))
        return replace(self._summary, scored=scored, forgotten=forgotten, faults=messages)

    def _scan_input(self, clip: Clip) -> None:
        """Add one clip to the index if needed. A file that cannot be read or a non-UTF-8 name becomes a fault."""
        try:
            source = Input.of(clip)
            (source.name + source.path).encode()  # This fails for a name that the index could not store.
        except UnicodeEncodeError:
            self._summary.faults.append(f"The name of {str(clip.path)!a} is not valid UTF-8. Rename it.")
        except (OSError, UserError) as error:
            self._summary.faults.append(str(reading_error(error)))
        else:
            self._add_unless_done(source, clip)

    def _add_unless_done(self, source: Input, clip: Clip) -> None:
        """Claim and add an input, unless it is up to date in the index or another process has claimed it.

        The claim is held until the next save.
        """
        if self._is_up_to_date(source):
            self._summary.unchanged += 1
            return
        if not (claim := self._writer.claim(source.path)):
            self._summary.elsewhere += 1
            return
        self._writer.refresh()  # Another process may have finished this input meanwhile.
        if self._is_up_to_date(source):
            self._summary.unchanged += 1
            release(claim)
        else:
            self._claims.append(claim)
            self._add(source, clip)

    def _is_up_to_date(self, source: Input) -> bool:
        """Return whether the index holds this input with its current stamp, which means that it has not changed."""
        entry = self._writer.entries.get(source.path)
        return entry is not None and entry.stamp == source.stamp

    def _add(self, source: Input, clip: Clip) -> None:
        """Score an input and queue its rows for the next save, or record why it failed.

        If the index already has an input with the same content, its scores are reused. A partly damaged video is
        both scored and recorded as a failure.
        """
        try:
            footage = footage_fingerprint(clip)
        except (OSError, UserError) as error:
            self._record_failure(source, str(reading_error(error)))
            return
        if (rows := self._writer.rows_with_content(footage, source.fps)) is not None:
            self._unsaved[source.path] = rows_reassigned_to(source, rows)
            self._summary.unchanged += 1
        elif isinstance(result := self._recogniser.try_clip(clip), UserError):
            self._record_failure(source, str(result))
        else:
            if result.lost:
                self._record_failure(source, result.damage)
            self._unsaved[source.path] = recognition_to_rows(self._writer.index, source, clip, footage, result)
            self._summary.scored += 1

    def _record_failure(self, source: Input, reason: str) -> None:
        """Record why an input failed, and queue the removal of any rows that the index has for its path."""
        self._unsaved[source.path], self._failures[source.path] = None, reason
        self._summary.faults.append(reason)

    def _save(self) -> None:
        """Write the queued rows and failures to the index, schedule the next save, and release all claims."""
        if self._unsaved:
            start = time.monotonic()
            self._writer.update(self._unsaved, self._failures)
            self._unsaved, self._failures = {}, {}
            self._save_at = start + (time.monotonic() - start) / _SAVING_SHARE
        while self._claims:
            release(self._claims.pop())

    def _forget_deleted(self, roots: list[Path]) -> int:
        """Remove the inputs that were deleted from the disk from the index, and return how many there were.

        A missing input may be on a disk that is only unplugged. It therefore counts as deleted only if it was under
        one of the scanned `roots`, if its folder still has other files, or if its content is now elsewhere in the
        index.
        """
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
    """Return whether there is nothing at `path`, or only an empty folder."""
    try:
        with os.scandir(path) as inside:
            return next(inside, None) is None
    except OSError as error:
        return isinstance(error, FileNotFoundError)
