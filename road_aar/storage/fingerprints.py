"""Short hashes that tell whether two things have the same content, wherever they lie and whatever they are called.

Large content is sampled, so that a dataset on a network disk stays cheap. docs/formats.md says what that can miss.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

_WHOLE_BYTES = 2**22  # a file up to this size is read whole
_BLOCKS, _BLOCK_BYTES = 64, 2**16  # that are read of a larger one, evenly spread
_SAMPLED_FILES = 3  # of a folder of frames: the first, the middle one and the last


def fingerprint(*values: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_fingerprint(path: str | Path) -> str:
    """A hash of a file's size and content."""
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 (frames are too many for Path objects)
        size = os.fstat(stream.fileno()).st_size
        hashed = hashlib.sha256(str(size).encode())
        if size <= _WHOLE_BYTES:
            hashed.update(stream.readall())
        else:
            for start in _evenly_spread(size - _BLOCK_BYTES, _BLOCKS):
                stream.seek(start)
                hashed.update(stream.read(_BLOCK_BYTES))
    return hashed.hexdigest()[:16]


def files_fingerprint(paths: Sequence[str]) -> str:
    """A hash of a sequence of files, such as a clip's frames: the size of each, and the content of a few."""
    sampled = _evenly_spread(len(paths) - 1, _SAMPLED_FILES) if paths else []
    return fingerprint(list(map(os.path.getsize, paths)), [file_fingerprint(paths[index]) for index in sampled])


def _evenly_spread(last: int, count: int) -> list[int]:
    """Up to `count` whole numbers from 0 to `last`."""
    return sorted(set(np.linspace(0, last, count).round().astype(int).tolist()))
