"""The scores file. Scores are joined by clip id and class name, never by position."""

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
    ids: list[str]
    classes: list[str]
    values: np.ndarray  # (ids, classes) probabilities
    about: dict[str, Any] = field(default_factory=dict)  # what produced them
    name: str = "The result"  # for errors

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
        if len(improbable := np.argwhere(~((self.values >= 0) & (self.values <= 1)))):
            row, column = improbable[0]
            value = self.values[row, column]
            raise UserError(
                f"{self.name} has {'NaN' if np.isnan(value) else value} for {self.classes[column]} of "
                f"{self.ids[row]}. Scores must be probabilities, from 0 to 1."
            )
        self.values = self.values.astype(np.float32, copy=False)

    def table(self, ids: Sequence[str], classes: Sequence[str], optional_ids: Sequence[str] = ()) -> np.ndarray:
        """The scores in this order. The ids here must be `ids`, and may include `optional_ids`."""
        if lacking := [name for name in classes if name not in self.classes]:
            raise UserError(f"{self.name} has {len(self.classes)} classes, and lacks {listing(lacking)}.")
        columns = self.values[:, [self.classes.index(name) for name in classes]]
        if ids == self.ids:
            return columns
        rows = {clip_id: row for row, clip_id in enumerate(self.ids)}
        faults = []
        if missing := [clip_id for clip_id in ids if clip_id not in rows]:
            faults.append(f"is missing {len(missing)} of the split's ids ({listing(missing, 3)})")
        if foreign := sorted(rows.keys() - {*ids, *optional_ids}):
            faults.append(f"has {len(foreign)} ids that are not in the split ({listing(foreign, 3)})")
        if faults:
            raise UserError(f"{self.name} {' and '.join(faults)}. Check --split, or predict again.")
        return columns[[rows[clip_id] for clip_id in ids]]

    def write(self, path: Path | str) -> None:
        """It replaces no other kind of file."""
        write_bytes(outputs.require_replaceable(user_path(path), outputs.SCORES), self.as_bytes())

    def as_bytes(self) -> memoryview:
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
