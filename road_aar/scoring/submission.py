"""The ROAD++ challenge's submission: a zip of one pickled dict, from clip id to (1, 64) probabilities."""

import io
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.errors import UserError
from road_aar.labels.atomic_activities import CLASSES
from road_aar.scoring.scores import Scores
from road_aar.storage.files import write_bytes

MEMBER = "prediction_results.pkl"


class _PortablePickler(pickle.Pickler):
    """NumPy 2 pickles arrays through `numpy._core`, which the scorer's NumPy may lack. `numpy.array` is in all."""

    def reducer_override(self, value: Any) -> Any:
        return (np.array, (value.tolist(), "float32")) if isinstance(value, np.ndarray) else NotImplemented


def write_submission(scores: Scores, ids: Sequence[str], path: Path) -> None:
    """Write the zip for exactly `ids`, then read it back and check it."""
    table = scores.table(ids, CLASSES)
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive, archive.open(MEMBER, "w") as member:
        _PortablePickler(member, protocol=4).dump(dict(zip(ids, table[:, None], strict=True)))
    write_bytes(path, stream.getbuffer())
    with zipfile.ZipFile(path) as archive:
        stored = pickle.loads(archive.read(MEMBER))
    if list(stored) != list(ids) or not np.array_equal(np.stack(list(stored.values())), table[:, None]):
        raise UserError(f"{path} did not read back as it was written. Check the disk, and do not submit it.")
