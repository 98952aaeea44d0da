"""The index on disk: a folder of Parquet files, called parts, with a row for each segment. See docs/search.md.

All rows of one input are in one part, in order. A part is always replaced atomically, so a killed process leaves
none half written.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from road_aar.errors import UserError
from road_aar.storage.files import read_record, write_bytes, write_json

FORMAT_VERSION = 1
# pandas and Arrow ignore files whose names start with an underscore or a dot, so they can read the folder as it is.
SETTINGS_FILE, FAILURES_FILE = "_index.json", "_failed.json"
_ROWS_PER_GROUP = 2**14
# Scores from this one up are also listed in the column `notable`. Most searches then need not read the score columns.
LEAST_NOTABLE = 0.1
_NOTABLE = pa.list_(pa.struct({"class": pa.int16(), "score": pa.float32()}))
# These columns have the same value in all rows of one input.
INPUT_COLUMNS = ["input", "path", "footage", "stamp", "model", "fps", "lost"]


class DamagedPart(UserError):
    """The error for a file of the index, a part or the settings file, that is corrupt."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. `road-aar scan` restores what it held.")


@dataclass
class IndexSettings:
    """The model and options that an index was scanned with, as stored in its settings file."""

    model: str  # `ModelSet.identity`
    seconds: float  # the length of a segment
    crop: str
    thresholds: dict[str, float]  # each class's decision threshold, in the order of the classes
    trained_on: list[str] = field(default_factory=list)  # the model's `Lineage.footage`

    @property
    def scoring(self) -> str:
        """Return a string that identifies what determines the scores: the model, the segment length and the crop.

        Every row stores it in the column `model`.
        """
        return f"{self.model}, segments of {self.seconds:g} s, crop {self.crop}"


def score_column(activity: str) -> str:
    """Return the name of the index column that holds an activity's scores."""
    return f"score_{activity}"


class Index:
    """An index folder with its settings, which reads and writes the individual Parquet parts."""

    def __init__(self, folder: Path, settings: IndexSettings) -> None:
        self.folder, self.settings, self.classes = folder, settings, list(settings.thresholds)

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Open an existing index. Raise `UserError` if its settings are missing, damaged or in a newer format."""
        path = folder / SETTINGS_FILE
        if not path.is_file():
            raise UserError(f"{folder} is no index, since it has no {SETTINGS_FILE}. `road-aar scan` makes one.")
        kinds = {"model": str, "seconds": float, "crop": str, "thresholds": dict, "trained_on": list}
        try:
            record = read_record(path, format_version=int, **kinds)
        except UserError as error:
            raise DamagedPart(path) from error
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} is from a later release of road-aar. Upgrade to read it.")
        return cls(folder, IndexSettings(**{key: record[key] for key in kinds}))

    def write_settings(self) -> None:
        """Write the settings and the format version to the index's settings file."""
        write_json(self.folder / SETTINGS_FILE, {"format_version": FORMAT_VERSION, **asdict(self.settings)})

    @cached_property
    def schema(self) -> pa.Schema:
        """Return the Arrow schema of every part, which ends with a score column for each class."""
        kinds = dict.fromkeys(INPUT_COLUMNS, pa.string()) | {"fps": pa.float64(), "segment": pa.int32()}
        kinds |= {"start": pa.float64(), "end": pa.float64(), "recorded": pa.timestamp("ms"), "agents": pa.string()}
        return pa.schema(kinds | {"notable": _NOTABLE} | dict.fromkeys(map(score_column, self.classes), pa.float32()))

    def parts(self) -> list[Path]:
        """Return the sorted paths of the index's Parquet files."""
        return sorted(self.folder.glob("part-*.parquet"))

    def require_scoring(self, stored: str) -> None:
        """Raise `UserError` unless `stored`, a `Settings.scoring` string from the disk, equals this index's own."""
        if stored != self.settings.scoring:
            raise UserError(
                f"{self.folder} holds the scores of one model ({stored}), which cannot be mixed with those of another "
                f"({self.settings.scoring}). Use the same model and options, or another index."
            )

    @property
    def changed_during_search(self) -> str:
        """Return the error message for a search that finds that a running scan has moved its rows."""
        return f"A scan changed {self.folder} during the search. Search again."

    @contextmanager
    def reading(self, part: Path, as_dictionaries: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        """Open a part as a `ParquetFile` for the length of a `with` block, verifying the checksums of what is read.

        The columns in `as_dictionaries` are read dictionary-encoded. Corruption raises `DamagedPart`, also when it
        is met inside the block. A part that was scored with another model, segment length or crop raises
        `UserError`.
        """
        with pa.OSFile(str(part)) as stream:  # This is outside the `try`, since failing to open is not damage.
            try:
                file = pq.ParquetFile(stream, read_dictionary=as_dictionaries, page_checksum_verification=True)
                label = (file.metadata.metadata or {}).get(b"model", b"").decode()
                if label != self.settings.scoring and _models_in(file) == [label]:
                    self.require_scoring(label)
                if file.schema_arrow.names != self.schema.names:
                    raise DamagedPart(part)
                yield file
            except (pa.ArrowException, OSError, UnicodeDecodeError, KeyError) as error:
                if getattr(error, "errno", None) or isinstance(error, MemoryError):
                    raise
                raise DamagedPart(part) from error

    def read(self, part: Path) -> pa.Table:
        """Read all rows and columns of a part. Raise `DamagedPart` if it is corrupt."""
        with self.reading(part) as file:
            return file.read().cast(self.schema)

    def write(self, part: Path, rows: pa.Table) -> None:
        """Replace the file `part` atomically with `rows`, or delete it if there are no rows."""
        if not len(rows):
            part.unlink(missing_ok=True)
            return
        stream = pa.BufferOutputStream()
        pq.write_table(
            rows.replace_schema_metadata({"model": self.settings.scoring}),
            stream,
            row_group_size=_ROWS_PER_GROUP,
            compression={"agents": "zstd"},  # Scores hardly compress, and dictionary columns are already small.
            use_dictionary=[*INPUT_COLUMNS, "segment", "start", "end"],
            write_statistics=False,
            write_page_checksum=True,
        )
        write_bytes(part, memoryview(stream.getvalue()))

    def failures(self) -> dict[str, str]:
        """Return the error message of each input that could not be scored in full, keyed by the input's path.

        The result is empty if the failures file is missing or damaged.
        """
        try:
            return dict(json.loads((self.folder / FAILURES_FILE).read_bytes()))
        except FileNotFoundError, ValueError, TypeError:
            return {}


def encode_score_columns(classes: Sequence[str], scores: np.ndarray) -> dict[str, pa.Array]:
    """Convert float32 scores of shape (rows, classes) into the index's score columns, keyed by column name.

    There is one column for each class, and `notable`, which lists each row's scores of at least `LEAST_NOTABLE`.
    """
    rows, numbers = np.nonzero(scores >= LEAST_NOTABLE)
    entries = pa.StructArray.from_arrays([numbers.astype(np.int16), scores[rows, numbers]], ["class", "score"])
    notable = pa.ListArray.from_arrays(np.searchsorted(rows, np.arange(len(scores) + 1)), entries)
    return dict(zip(map(score_column, classes), scores.T, strict=True)) | {"notable": notable}


def first_rows(rows: pa.Table) -> np.ndarray:
    """Return the row number of each input's first segment in a table of index rows."""
    return np.flatnonzero(rows["segment"].to_numpy() == 0)


def _models_in(file: pq.ParquetFile) -> list[str]:
    """Return the distinct values of a part's `model` column."""
    return file.read(["model"])["model"].unique().to_pylist()
