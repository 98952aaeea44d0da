"""Per-clip class probabilities, and their .npz file. Scores are joined by clip id and class name, never by position."""

import io
import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.errors import UserError, listing
from road_aar.storage import outputs
from road_aar.storage.files import user_path, write_bytes
from road_aar.storage.limits import MAX_SCORES_BYTES

FORMAT_VERSION = 1


@dataclass
class Scores:
    """The probability of each class for each clip, as `predict` and `fuse` return it and a scores file stores it.

    The constructor raises `UserError` if `values` has the wrong shape, if an id or a class is repeated, or if a
    value is not a number from 0 to 1.

    Attributes:
        ids: The clip ids, one for each row of `values`.
        classes: The class names, one for each column of `values`.
        values: The probabilities, as an array of shape (clips, classes). It is converted to float32.
        about: JSON-ready metadata on how the scores were made, such as the `split`, whether the clips were
            `held_out` from the model, and the ids that had no frames and were `filled` with class frequencies.
        name: What error messages call these scores. For scores that were read from a file, it is the path.
    """

    ids: list[str]
    classes: list[str]
    values: np.ndarray
    about: dict[str, Any] = field(default_factory=dict)
    name: str = "The result"

    def __post_init__(self) -> None:
        if self.values.shape != (len(self.ids), len(self.classes)) or self.values.dtype.kind not in "fiub":
            raise UserError(
                f"{self.name} has {len(self.ids)} ids and {len(self.classes)} classes, "
                f"but its scores are {self.values.dtype} of shape {self.values.shape}."
            )
        for kind, names in (("ids", self.ids), ("classes", self.classes)):
            if len(set(names)) < len(names):
                repeated = [name for name, count in Counter(names).items() if count > 1]
                raise UserError(f"{self.name} has repeated {kind}: {listing(repeated)}.")
        if len(out_of_range := np.argwhere(~((self.values >= 0) & (self.values <= 1)))):
            row, column = out_of_range[0]
            value = self.values[row, column]
            raise UserError(
                f"{self.name} has {'NaN' if np.isnan(value) else value} for {self.classes[column]} of "
                f"{self.ids[row]}. Scores must be probabilities, from 0 to 1."
            )
        self.values = self.values.astype(np.float32, copy=False)

    def table(self, ids: Sequence[str], classes: Sequence[str], optional_ids: Sequence[str] = ()) -> np.ndarray:
        """Return the probabilities of the given clips and classes, in that order, as a (clips, classes) array.

        Raise `UserError` if a clip or a class is missing, or if the scores hold a clip that is in neither `ids` nor
        `optional_ids`, which suggests that they are of another split. Extra classes are allowed.
        """
        if lacking := [name for name in classes if name not in self.classes]:
            raise UserError(f"{self.name} has {len(self.classes)} classes, and lacks {listing(lacking)}.")
        columns = self.values[:, [self.classes.index(name) for name in classes]]
        if ids == self.ids:
            return columns
        rows = {clip_id: row for row, clip_id in enumerate(self.ids)}
        faults = []
        if missing := [clip_id for clip_id in ids if clip_id not in rows]:
            faults.append(f"is missing {len(missing)} of the split's ids ({listing(missing, 3)})")
        if unexpected := sorted(rows.keys() - {*ids, *optional_ids}):
            faults.append(f"has {len(unexpected)} ids that are not in the split ({listing(unexpected, 3)})")
        if faults:
            raise UserError(f"{self.name} {' and '.join(faults)}. Check --split, or predict again.")
        return columns[[rows[clip_id] for clip_id in ids]]

    def write(self, path: Path | str) -> None:
        """Save the scores to `path` as an .npz scores file, which `evaluate`, `report` and `submit` read.

        The file is written atomically, and replaces an existing scores file. If `path` holds another kind of file,
        this raises `UserError` and leaves that file as it is.
        """
        write_bytes(outputs.require_replaceable(user_path(path), outputs.SCORES), self.as_bytes())

    def as_bytes(self) -> memoryview:
        """Return the content of the .npz scores file, with `ids`, `classes`, `scores`, and `about` as JSON text."""
        stream = io.BytesIO()
        about = json.dumps(self.about | {"format_version": FORMAT_VERSION})
        np.savez(
            stream,
            ids=np.array(self.ids, str),
            classes=np.array(self.classes, str),
            scores=self.values,
            about=about,
        )
        return stream.getbuffer()


def read_scores(path: Path) -> Scores:
    """Load an .npz scores file, without unpickling anything.

    Raise `UserError` if the file is missing, malformed, too large when unpacked, or from a later release.
    """
    if not path.is_file():
        raise UserError(f"There is no scores file {path}.")
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is cut short, or is not an .npz scores file.")
    try:
        with np.load(path, allow_pickle=False) as content:
            if sum(entry.file_size for entry in content.zip.infolist()) > MAX_SCORES_BYTES:
                raise UserError(f"{path} unpacks to over {MAX_SCORES_BYTES // 2**20} MB, which is the limit.")
            if lacking := [key for key in ("ids", "classes", "scores") if key not in content]:
                raise UserError(f"{path} is not a scores file: it lacks {listing(lacking)}.")
            ids, classes = (content[key].astype(str).ravel().tolist() for key in ("ids", "classes"))
            values, about = content["scores"], dict(json.loads(str(content.get("about", "{}"))))
    except (ValueError, TypeError, EOFError, MemoryError, RecursionError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. It needs plain arrays of strings and numbers.") from error
    if about.get("format_version", FORMAT_VERSION) not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} was written by a later release. Upgrade road-aar.")
    return Scores(ids, classes, values, about, str(path))
