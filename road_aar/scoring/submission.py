"""The ROAD++ challenge's submission: a zip of one pickled dict, from clip id to (1, 64) probabilities."""

import io
import logging
import pickle
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.errors import UserError
from road_aar.labels.atomic_activities import CLASSES, COLUMN
from road_aar.scoring.scores import Scores
from road_aar.storage.files import write_bytes

log = logging.getLogger(__name__)

MEMBER = "prediction_results.pkl"


class _PortablePickler(pickle.Pickler):
    """NumPy 2 pickles arrays through `numpy._core`, which the scorer's NumPy may lack. `numpy.array` is in all."""

    def reducer_override(self, value: Any) -> Any:
        return (np.array, (value.tolist(), "float32")) if isinstance(value, np.ndarray) else NotImplemented


def write_submission(scores: Scores, ids: Sequence[str], labelled: Collection[str], path: Path) -> None:
    """Write the zip for exactly `ids`, then read it back and check it.

    The scores must have each of the challenge's classes that is `labelled`. A class that the dataset never labels
    has no score, and gets its training frequency, 0.
    """
    scored = [name for name in CLASSES if name in labelled or name in scores.classes]
    if not scored:
        raise UserError(f"{scores.name} has none of the challenge's 64 classes.")
    table = np.zeros((len(ids), len(CLASSES)), np.float32)
    table[:, [COLUMN[name] for name in scored]] = scores.table(ids, scored)
    if len(scored) < len(CLASSES):
        log.warning("The dataset labels %d of the 64 classes. The submission has 0 for the others.", len(scored))
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive, archive.open(MEMBER, "w") as member:
        _PortablePickler(member, protocol=4).dump(dict(zip(ids, table[:, None], strict=True)))
    write_bytes(path, stream.getbuffer())
    with zipfile.ZipFile(path) as archive:
        stored = pickle.loads(archive.read(MEMBER))
    if list(stored) != list(ids) or not np.array_equal(np.stack(list(stored.values())), table[:, None]):
        raise UserError(f"{path} did not read back as it was written. Check the disk, and do not submit it.")
