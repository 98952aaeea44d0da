"""Reading a video's frames with decord, which users may choose in place of PyAV."""

from collections.abc import Generator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from road_aar.errors import UserError


def cannot_read(path: Path) -> UserError:
    return UserError(f"decord cannot read {path}. Use --reader pyav.")


def read_frames(path: Path, positions: Sequence[int], count: int) -> Generator[np.ndarray]:
    """Upright RGB frames of a video that has `count`.

    decord may crash if it is imported before CUDA starts, and leaks if a reader lives long.
    """
    try:
        import decord
    except ImportError as error:
        raise UserError(
            'decord is not installed. In the project\'s folder run `pip install ".[decord]"`, or use --reader pyav.'
        ) from error
    try:
        for some in batched(positions, 64, strict=False):
            # By default it would put an earlier frame in a damaged one's place.
            reader = decord.VideoReader(str(path.resolve()), fault_tol=1e-9)
            if len(reader) != count:
                raise cannot_read(path)
            yield from (reader[position].asnumpy() for position in some)
    except (RuntimeError, decord.DECORDError, decord.DECORDLimitReachedError) as error:
        raise cannot_read(path) from error
