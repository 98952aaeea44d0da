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
    """A pickler whose arrays can be loaded by any version of NumPy.

    NumPy 2 pickles arrays through `numpy._core`, which the NumPy of the challenge's scorer may lack. Every version
    has `numpy.array`.
    """

    def reducer_override(self, value: Any) -> Any:
        """Pickle an array as a call of `numpy.array` on a list, in float32. Other values are pickled as usual."""
        return (np.array, (value.tolist(), "float32")) if isinstance(value, np.ndarray) else NotImplemented


def write_submission(scores: Scores, ids: Sequence[str], labelled: Collection[str], path: Path) -> None:
    """Write the challenge's submission zip for exactly the clips in `ids`, then read it back to check it.

    `labelled` names the classes that the dataset labels, and `scores` must have each challenge class among them. A
    class that is neither labelled nor scored gets 0, which is its training frequency.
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
