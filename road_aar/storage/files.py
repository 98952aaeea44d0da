"""Writing files atomically, so that a crash never leaves half a file, and reading text and JSON with size limits."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from road_aar.errors import UserError
from road_aar.storage.limits import MAX_TABLE_BYTES, read_limited

PARTIAL = ".partial"  # the suffix of a temporary file that is still being written


def user_path(text: str | os.PathLike[str]) -> Path:
    """Return `text` as a path, with a leading ~ expanded. The shell does not expand the one in `--data=~/taco`."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for a name such as ~$clips.csv)


def write_bytes(path: Path, content: bytes | memoryview, *, backup_path: Path | None = None) -> None:
    """Write `content` to `path` atomically, and flush it to disk. With `backup_path`, the old file is kept there."""
    with atomic_path(path) as partial:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if backup_path and path.exists():
            path.replace(backup_path)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `path` if the block succeeds.

    Missing parent folders are created. On failure the temporary file is deleted, and an `OSError` becomes a
    `UserError`.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def write_json(path: Path, value: object) -> None:
    """Write `value` to `path` as indented JSON, atomically."""
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n")


def read_text(path: Path, saved_as: str = "UTF-8") -> str:
    """Return the text of a UTF-8 file, without its byte-order mark if it has one.

    Any other encoding raises a `UserError` that tells the user to save the file as `saved_as`, which should be the
    name that their editor gives the format.
    """
    try:
        text = read_limited(path, MAX_TABLE_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f'{path} is not UTF-8 text. Save it as "{saved_as}".')
    return text


def read_json(path: Path) -> Any:
    """Return the parsed content of a JSON file. Invalid JSON, or a key with two different values, is a `UserError`."""
    try:
        return json.loads(read_limited(path, MAX_TABLE_BYTES), object_pairs_hook=_dict_without_conflicts)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Restore or correct the file.") from error


def read_record(path: Path, **required_types: type) -> dict[str, Any]:
    """Return the JSON object in a file that road-aar wrote, after checking that it has the required keys.

    Each keyword names a key and the type of its value, as in `read_record(path, frames=int)`.
    """
    record = read_json(path)
    for key, required_type in required_types.items():
        if not (isinstance(record, dict) and isinstance(record.get(key), required_type)):
            raise UserError(f"{path} is damaged, or is not road-aar's: it has no {key}. Restore it.")
    return record


def _dict_without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from a JSON object's pairs. Raise `ValueError` if a key is repeated with a different value."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise ValueError(f"{key} appears twice, with different values")
    return mapping


def require_writable(folder: Path) -> None:
    """Create `folder` if needed, and raise `UserError` if no file can be written in it.

    Call it early, so that a command does not fail after hours of work.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error
