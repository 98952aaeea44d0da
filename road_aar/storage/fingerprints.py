"""Fingerprints: short hashes that identify content, whatever its path or name.

Large content is sampled, so that fingerprinting a dataset on a network disk stays cheap. docs/formats.md says which
changes the sampling can miss.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_MAX_FULLY_READ_BYTES = 2**22
_BLOCKS, _BLOCK_BYTES = 64, 2**16  # a larger file is sampled in this many evenly spaced blocks of this size
_SAMPLED_FILES = 3  # the first, the middle and the last frame of a folder are read


def fingerprint(*values: object) -> str:
    """Return a hash of JSON-serialisable values, as 16 hex digits."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_fingerprint(path: str | Path) -> str:
    """Return a hash of a file's size and content, as 16 hex digits. A file over 4 MB is only sampled."""
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 (frames are too many for Path objects)
        size = os.fstat(stream.fileno()).st_size
        hashed = hashlib.sha256(str(size).encode())
        if size <= _MAX_FULLY_READ_BYTES:
            hashed.update(stream.readall())
        else:
            for start in _evenly_spaced(size - _BLOCK_BYTES, _BLOCKS):
                stream.seek(start)
                hashed.update(stream.read(_BLOCK_BYTES))
    return hashed.hexdigest()[:16]


def files_fingerprint(paths: Sequence[str]) -> str:
    """Return one hash for a sequence of files, such as a clip's frames.

    It covers the size of every file, and the content of the first, the middle and the last.
    """
    sampled = _evenly_spaced(len(paths) - 1, _SAMPLED_FILES) if paths else []
    return fingerprint(list(map(os.path.getsize, paths)), [file_fingerprint(paths[index]) for index in sampled])


def _evenly_spaced(last: int, count: int) -> list[int]:
    """Return up to `count` distinct, evenly spaced integers from 0 to `last` inclusive, in ascending order."""
    return sorted(set(np.linspace(0, last, count).round().astype(int).tolist()))
