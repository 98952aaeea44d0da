"""Updating an index while any number of other processes do the same. They coordinate through lock files in it."""

import logging
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from filelock import BaseFileLock, FileLock, Timeout

from road_aar.archive.index import FAILURES_FILE, SETTINGS_FILE, DamagedPart, Index, IndexSettings, first_rows
from road_aar.errors import UserError
from road_aar.storage.files import PARTIAL, require_writable, write_json
from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

PART_ROWS, _PART_BYTES = 2**15, 2**25  # A part is appended to until it has this many rows or bytes.
_LOCKS = ".locks"


class Entry(NamedTuple):
    """The index's record of one input: the part that holds its rows, and what shows whether it has changed."""

    part: Path
    stamp: str
    footage: str
    fps: float | None


class _FileState(NamedTuple):
    """The metadata that shows whether a file has changed. The size comes first, so states sort by it."""

    size: int
    mtime_ns: int
    inode: int


class _KnownPart(NamedTuple):
    """A part as it was when it was last read: its file's state, and the paths of the inputs in it."""

    state: _FileState
    input_paths: list[str]


class IndexWriter:
    """Adds and removes the rows of inputs in an index, safely alongside other processes.

    It creates the index if there is none. It deletes damaged parts, so that their inputs are scanned again.
    """

    def __init__(self, folder: Path, settings: IndexSettings) -> None:
        """Open or create the index in `folder`, read its entries, and delete any half-written temporary files.

        Raise `UserError` if the folder holds unrelated files, or scores of another model, segment length or crop.
        """
        self.index = Index(folder, settings)
        self.entries: dict[str, Entry] = {}  # keyed by the input's path
        self._by_content: dict[tuple[str, float | None], str] = {}
        self._known: dict[Path, _KnownPart] = {}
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
        """Update `entries` from the parts that were added, changed or deleted on the disk since they were last read."""
        states = {}
        for part in self.index.parts():
            with suppress(FileNotFoundError):
                states[part] = _file_state(part)
        for part in [part for part, known in self._known.items() if states.get(part) != known.state]:
            for path in self._known.pop(part).input_paths:
                if path in self.entries and self.entries[path].part == part:
                    del self.entries[path]
        for part in sorted(states.keys() - self._known.keys()):
            with suppress(FileNotFoundError):
                self._register_part(part, states[part], self._read_or_delete(part))

    def claim(self, path: str) -> BaseFileLock | None:
        """Lock the input at `path` for scoring and return the lock, or return None if another process holds it.

        The operating system releases the lock if its holder dies.
        """
        lock = FileLock(self.index.folder / _LOCKS / fingerprint(path))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def rows_with_content(self, footage: str, fps: float | None) -> pa.Table | None:
        """Return the rows of an indexed input with this content fingerprint and frame rate, or else None."""
        path = self._by_content.get((footage, fps), "")
        if not (entry := self.entries.get(path)) or (entry.footage, entry.fps) != (footage, fps):
            return None
        rows = self._read_or_delete(entry.part)
        rows = rows.filter(pc.and_(pc.equal(rows["path"], path), pc.equal(rows["footage"], footage)))
        return rows if len(rows) else None

    def update(self, changed: Mapping[str, pa.Table | None], failures: Mapping[str, str]) -> None:
        """Replace the rows of each input path in `changed`, under the index's lock. None only removes them.

        The recorded failures of those paths are cleared, and `failures` gives the new error messages, keyed by path.
        """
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
        """Remove the rows of the inputs at `paths`, by rewriting each part that holds any of them."""
        gone = [path for path in paths if path in self.entries]
        for part in {self.entries[path].part for path in gone}:
            rows = self._read_or_delete(part)
            self._write(part, rows.filter(pc.invert(pc.is_in(rows["path"], pa.array(gone)))))

    def _append(self, added: list[pa.Table]) -> None:
        """Append the tables of rows to the smallest part, or to a new part if that one is full or there is none."""
        part = min(self._known, key=lambda each: self._known[each].state, default=None)  # the smallest part
        rows = self._read_or_delete(part) if part and self._known[part].state.size < _PART_BYTES else None
        if part is None or rows is None or len(rows) >= PART_ROWS:
            part, rows = self.index.folder / f"part-{uuid.uuid4().hex[:16]}.parquet", self.index.schema.empty_table()
        self._write(part, pa.concat_tables([rows, *added]).combine_chunks())

    def _write(self, part: Path, rows: pa.Table) -> None:
        """Replace a part with `rows`, or delete it if there are none, and then refresh `entries`."""
        self.index.write(part, rows)
        if len(rows):
            self._last_read = (part, _file_state(part)), rows
        self.refresh()

    def _register_part(self, part: Path, state: _FileState, rows: pa.Table) -> None:
        """Remember a part's file state, and add each input in its `rows` to `entries` and to the lookup by content."""
        inputs = rows.select(["path", "stamp", "footage", "fps"]).take(first_rows(rows))
        paths, *others = inputs.to_pydict().values()
        self._known[part] = _KnownPart(state, paths)
        for path, stamp, footage, fps in zip(paths, *others, strict=True):
            self.entries[path], self._by_content[footage, fps] = Entry(part, stamp, footage, fps), path

    def _read_or_delete(self, part: Path) -> pa.Table:
        """Return a part's rows, or delete the part and return an empty table if it is damaged.

        The table is also empty if another process has deleted the part. The last part that was read is cached.
        """
        try:
            if self._last_read[0] != (key := (part, _file_state(part))):
                self._last_read = key, self.index.read(part)
            return self._last_read[1]
        except DamagedPart:
            log.warning("%s is damaged, and is deleted. Its inputs are scored again if this scan includes them.", part)
            with self._lock:
                part.unlink(missing_ok=True)
        except FileNotFoundError:
            pass
        return self.index.schema.empty_table()

    def _stored_settings(self) -> IndexSettings | None:
        """Return the settings that are stored in the index, or None if their file is missing or damaged."""
        try:
            return Index.open(self.index.folder).settings if (self.index.folder / SETTINGS_FILE).exists() else None
        except DamagedPart:
            log.warning("%s is damaged, and is written again.", self.index.folder / SETTINGS_FILE)
            return None

    def _holds_other_files(self) -> bool:
        """Return whether the folder holds anything other than an index's own files and hidden files."""
        own = {*self.index.parts(), *(self.index.folder / name for name in (FAILURES_FILE, SETTINGS_FILE))}
        return any(each not in own and not each.name.startswith(".") for each in self.index.folder.iterdir())


def release(lock: BaseFileLock) -> None:
    """Release a lock from `IndexWriter.claim`, and delete its file."""
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()


def _file_state(part: Path) -> _FileState:
    """Return a file's size, modification time and inode."""
    state = part.stat()
    return _FileState(state.st_size, state.st_mtime_ns, state.st_ino)
