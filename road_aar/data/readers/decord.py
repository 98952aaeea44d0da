"""Reading a video's frames with decord, which users may choose in place of PyAV."""

from collections.abc import Generator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from road_aar.errors import UserError


def cannot_read(path: Path) -> UserError:
    """Return the error to raise when decord cannot read a video. It suggests the PyAV reader."""
    return UserError(f"decord cannot read {path}. Use --reader pyav.")


def read_frames(path: Path, positions: Sequence[int], frame_count: int) -> Generator[np.ndarray]:
    """Yield a video's upright RGB frames at `positions`, each (height, width, 3) uint8, using decord.

    Raise `UserError` if decord does not find exactly `frame_count` frames. decord is imported late, because it may
    crash if it is imported before CUDA starts. The reader is reopened every 64 frames, because a long-lived one
    leaks memory.
    """
    try:
        import decord
    except ImportError as error:
        raise UserError(
            'decord is not installed. In the project\'s folder run `pip install ".[decord]"`, or use --reader pyav.'
        ) from error
    try:
        for batch in batched(positions, 64, strict=False):
            # With the default fault_tol, decord would silently substitute an earlier frame for a damaged one.
            reader = decord.VideoReader(str(path.resolve()), fault_tol=1e-9)
            if len(reader) != frame_count:
                raise cannot_read(path)
            yield from (reader[position].asnumpy() for position in batch)
    except (RuntimeError, decord.DECORDError, decord.DECORDLimitReachedError) as error:
        raise cannot_read(path) from error
