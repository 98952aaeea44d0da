"""The results of searching an index: the hits, and the inputs that they are in."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from road_aar.archive.index import Index, score_column
from road_aar.archive.rows import agents_from_json
from road_aar.errors import UserError
from road_aar.inference.recognition import Agent, Sighting, joined_agents

# This is the dtype of a hit in a structured array. `input` is a row number in the table of inputs, `activity` is a
# class number, and `first`, `last` and `peak` are segment numbers within the input.
HIT = np.dtype(
    [(name, np.int32) for name in ("input", "activity", "first", "last", "peak")]
    + [(name, np.float64) for name in ("start", "end", "score", "rank")]
)
_BATCH = 10_000  # This many inputs are converted to Python objects at a time.


class IndexedInput(NamedTuple):
    """A scanned video or folder of frames, as the index records it."""

    input: str  # the name as it was given to `scan`
    path: str
    footage: str  # a fingerprint of the content
    stamp: str  # a fingerprint of the name, and of the files' sizes and times
    fps: float | None
    lost: str  # the damaged stretches, as JSON
    recorded: datetime | None  # when the recording starts
    part: str  # the path of the Parquet file that holds its rows

    @property
    def lost_stretches(self) -> list[list[float]]:
        """Return the input's damaged stretches, each as a start and an end in seconds."""
        return [] if self.lost == "[]" else json.loads(self.lost)


@dataclass(slots=True)
class Hit:
    """One search result: an activity that was found in a run of consecutive segments of one input."""

    source: IndexedInput
    sighting: Sighting
    segments: range
    peak: int  # the segment with the highest score
    rank: float  # the score, or in a search for unsure moments, its nearness to the threshold
    # These three are filled in by `add_details`.
    agents: list[Agent] = field(default_factory=list)
    peak_times: tuple[float, float] = (0, 0)
    peak_scores: dict[str, float] = field(default_factory=dict)

    @property
    def recorded(self) -> datetime | None:
        """Return the date and time at which the hit starts, or None if the input states no recording time."""
        if self.source.recorded is None:
            return None
        return self.source.recorded + timedelta(seconds=self.sighting.start)


@dataclass
class Found:
    """The result of a search, held in compact tables.

    `inputs` is in the order in which the results are listed, and `hits` is sorted in the order of their inputs.
    """

    index: Index
    inputs: pa.Table
    hits: np.ndarray  # a structured array of dtype `HIT`
    searched: int  # the number of inputs that were searched
    faults: list[str]  # a message for each part of the index that could not be read

    def by_input(self) -> Iterator[tuple[IndexedInput, list[Hit]]]:
        """Yield each listed input with its hits, which do not yet have the details from `add_details`."""
        bounds = np.searchsorted(self.hits["input"], np.arange(len(self.inputs) + 1)).tolist()
        for offset in range(0, len(self.inputs), _BATCH):
            columns = self.inputs.slice(offset, _BATCH).select(IndexedInput._fields).to_pydict().values()
            for number, source in enumerate(map(IndexedInput, *columns, strict=True), offset):
                records = self.hits[bounds[number] : bounds[number + 1]].tolist()
                yield source, [self._hit(source, record) for record in records]

    def surest_first(self) -> list[Hit]:
        """Return all hits in descending order of `rank`, with their agents and peak segments filled in."""
        hits = sorted((hit for _, hits in self.by_input() for hit in hits), key=lambda hit: -hit.rank)
        add_details(self.index, hits)
        return hits

    def _hit(self, source: IndexedInput, record: tuple) -> Hit:
        """Convert one record of the `hits` array into a `Hit` in the input `source`."""
        _, activity, first, last, peak, start, end, score, rank = record
        return Hit(
            source, Sighting(self.index.classes[activity], start, end, score), range(first, last + 1), peak, rank
        )


def add_details(index: Index, hits: Sequence[Hit], *, peaks: bool = True) -> None:
    """Fill in each hit's `agents` from the index and, with `peaks`, its `peak_times` and `peak_scores`.

    These columns are read only from the Parquet row groups that hold the hits.
    """
    scores = list(map(score_column, index.classes))
    for part, group in groupby(sorted(hits, key=lambda hit: hit.source.part), lambda hit: hit.source.part):
        part_hits = list(group)
        with index.reading(Path(part)) as file:
            stamps = pa.array([hit.source.stamp for hit in part_hits])
            # A scan may have moved the rows since the search read them.
            offsets = pc.index_in(stamps, file.read(["stamp"])["stamp"].combine_chunks()).to_pylist()
            if None in offsets:
                raise UserError(index.changed_during_search)
            rows = np.concatenate([np.add(hit.segments, at) for hit, at in zip(part_hits, offsets, strict=True)])
            group_size = file.metadata.row_group(0).num_rows  # Only the last row group may be smaller.
            groups, group_positions = np.unique(rows // group_size, return_inverse=True)
            table = file.read_row_groups(groups.tolist(), ["agents", *(["start", "end", *scores] if peaks else [])])
        table, at = table.take(group_positions * group_size + rows % group_size), 0
        texts = table["agents"].to_pylist()
        values = np.column_stack(table.drop_columns("agents").columns) if peaks else None
        for hit in part_hits:
            segment_agents = map(agents_from_json, filter(None, texts[at : at + len(hit.segments)]))
            hit.agents = joined_agents(hit.sighting.activity, segment_agents)
            if values is not None:
                start, end, *class_scores = values[at + hit.segments.index(hit.peak)].tolist()
                hit.peak_times, hit.peak_scores = (start, end), dict(zip(index.classes, class_scores, strict=True))
            at += len(hit.segments)
