"""Writing files so that a crash leaves the old content or the new, and fingerprinting what they hold."""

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

PARTIAL = ".partial"


def user_path(text: str | os.PathLike[str]) -> Path:
    """With ~ for the home folder. The shell leaves the one in `--data=~/taco` alone."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for a name such as ~$clips.csv)


def write_bytes(path: Path, content: bytes | memoryview, *, old_to: Path | None = None) -> None:
    """`old_to` gets the file that is replaced."""
    with replacing(path) as partial:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if old_to and path.exists():
            path.replace(old_to)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write under, which becomes `path` if all goes well."""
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
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n")


def read_text(path: Path, saved_as: str = "UTF-8") -> str:
    """A UTF-8 file, with or without a byte-order mark. `saved_as` is what editors call that format."""
    try:
        text = read_limited(path, MAX_TABLE_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UserError(f'{path} is not UTF-8 text. Save it as "{saved_as}".')
    return text


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_limited(path, MAX_TABLE_BYTES), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Restore or correct the file.") from error


def read_record(path: Path, **kinds: type) -> dict[str, Any]:
    """A JSON file of our own, which has these keys with values of these kinds."""
    record = read_json(path)
    for key, kind in kinds.items():
        if not (isinstance(record, dict) and isinstance(record.get(key), kind)):
            raise UserError(f"{path} is damaged, or is not road-aar's: it has no {key}. Restore it.")
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise ValueError(f"{key} appears twice, with different values")
    return mapping


def require_writable(folder: Path) -> None:
    """Fail now, not after hours of work, if results could not be stored in `folder`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error
