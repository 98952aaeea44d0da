"""Changing an index, beside any number of other processes. They agree through locks on files of the index."""

import logging
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from filelock import BaseFileLock, FileLock, Timeout

from road_aar.archive.index import FAILURES_FILE, SETTINGS_FILE, DamagedPart, Index, Settings, first_rows
from road_aar.errors import UserError
from road_aar.storage.files import PARTIAL, require_writable, write_json
from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

PART_ROWS, _PART_BYTES = 2**15, 2**25  # rows are added to a part until it has this many, or this size
_LOCKS = ".locks"


class Entry(NamedTuple):
    """What the index holds of one input."""

    part: Path
    stamp: str
    footage: str
    fps: float | None


class IndexWriter:
    """Makes the index if there is none, and deletes its damaged parts, whose inputs are then scanned again."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.index = Index(folder, settings)
        self.entries: dict[str, Entry] = {}  # by path
        self._by_content: dict[tuple[str, float | None], str] = {}
        self._known: dict[Path, tuple[tuple[int, ...], list[str]]] = {}  # each part's state on the disk, and its paths
        self._last_read: tuple[object, pa.Table | None] = None, None
        require_writable(folder)
        if not (folder / _LOCKS).exists() and not (folder / SETTINGS_FILE).exists() and self._holds_other_files():
            raise UserError(f"{folder} holds other files, and is no index. Choose another, new or empty.")
        (folder / _LOCKS).mkdir(exist_ok=True)
        self._lock = FileLock(folder / _LOCKS / "index")
        with self._lock:
            if stored := self._stored_settings():
                self.index.require_scoring(stored.scoring)
            self.refresh()
            if stored != settings:
                self.index.write_settings()
            for leftover in folder.glob(f".*{PARTIAL}"):
                leftover.unlink()

    def refresh(self) -> None:
        """Take in the parts that are new or have changed."""
        states = {}
        for part in self.index.parts():
            with suppress(FileNotFoundError):
                states[part] = _state(part)
        for part in [part for part, (state, _) in self._known.items() if states.get(part) != state]:
            for path in self._known.pop(part)[1]:
                if path in self.entries and self.entries[path].part == part:
                    del self.entries[path]
        for part in sorted(states.keys() - self._known.keys()):
            with suppress(FileNotFoundError):
                self._note(part, states[part], self._read_or_delete(part))

    def claim(self, path: str) -> BaseFileLock | None:
        """A lock on one input, unless another process is scoring it. The system frees it when its holder dies."""
        lock = FileLock(self.index.folder / _LOCKS / fingerprint(path))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def rows_with_content(self, footage: str, fps: float | None) -> pa.Table | None:
        """Those of an input that has this content, if the index has one."""
        path = self._by_content.get((footage, fps), "")
        if not (entry := self.entries.get(path)) or (entry.footage, entry.fps) != (footage, fps):
            return None
        rows = self._read_or_delete(entry.part)
        rows = rows.filter(pc.and_(pc.equal(rows["path"], path), pc.equal(rows["footage"], footage)))
        return rows if len(rows) else None

    def update(self, changed: Mapping[str, pa.Table | None], failures: Mapping[str, str]) -> None:
        """Replace the rows of these paths. None stands for no rows. `failures` are those among the paths."""
        with self._lock:
            self.refresh()
            self._remove(changed.keys())
            if added := [rows for rows in changed.values() if rows is not None]:
                self._append(added)
            before = self.index.failures()
            after = {path: reason for path, reason in before.items() if path not in changed} | dict(failures)
            if after != before:
                write_json(self.index.folder / FAILURES_FILE, after)

    def _remove(self, paths: Collection[str]) -> None:
        gone = [path for path in paths if path in self.entries]
        for part in {self.entries[path].part for path in gone}:
            rows = self._read_or_delete(part)
            self._write(part, rows.filter(pc.invert(pc.is_in(rows["path"], pa.array(gone)))))

    def _append(self, added: list[pa.Table]) -> None:
        part = min(self._known, key=lambda each: self._known[each][0], default=None)  # the smallest
        rows = self._read_or_delete(part) if part and self._known[part][0][0] < _PART_BYTES else None
        if part is None or rows is None or len(rows) >= PART_ROWS:
            part, rows = self.index.folder / f"part-{uuid.uuid4().hex[:16]}.parquet", self.index.schema.empty_table()
        self._write(part, pa.concat_tables([rows, *added]).combine_chunks())

    def _write(self, part: Path, rows: pa.Table) -> None:
        self.index.write(part, rows)
        if len(rows):
            self._last_read = (part, _state(part)), rows
        self.refresh()

    def _note(self, part: Path, state: tuple[int, ...], rows: pa.Table) -> None:
        inputs = rows.select(["path", "stamp", "footage", "fps"]).take(first_rows(rows))
        paths, *others = inputs.to_pydict().values()
        self._known[part] = state, paths
        for path, stamp, footage, fps in zip(paths, *others, strict=True):
            self.entries[path], self._by_content[footage, fps] = Entry(part, stamp, footage, fps), path

    def _read_or_delete(self, part: Path) -> pa.Table:
        """A damaged part is deleted. It then has no rows, as has one that another process has deleted."""
        try:
            if self._last_read[0] != (key := (part, _state(part))):
                self._last_read = key, self.index.read(part)
            return self._last_read[1]
        except DamagedPart:
            log.warning("%s is damaged, and is deleted. Those of its inputs that were given are scanned again.", part)
            with self._lock:
                part.unlink(missing_ok=True)
        except FileNotFoundError:
            pass
        return self.index.schema.empty_table()

    def _stored_settings(self) -> Settings | None:
        try:
            return Index.open(self.index.folder).settings if (self.index.folder / SETTINGS_FILE).exists() else None
        except DamagedPart:
            log.warning("%s is damaged, and is written again.", self.index.folder / SETTINGS_FILE)
            return None

    def _holds_other_files(self) -> bool:
        own = {*self.index.parts(), *(self.index.folder / name for name in (FAILURES_FILE, SETTINGS_FILE))}
        return any(each not in own and not each.name.startswith(".") for each in self.index.folder.iterdir())


def release(lock: BaseFileLock) -> None:
    """Give up a claim."""
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _state(part: Path) -> tuple[int, ...]:
    """Its size first."""
    state = part.stat()
    return state.st_size, state.st_mtime_ns, state.st_ino
