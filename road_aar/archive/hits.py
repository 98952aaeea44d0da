"""What a search of an index finds."""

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
from road_aar.archive.rows import agents_from
from road_aar.errors import UserError
from road_aar.inference.recognition import Agent, Sighting, joined_agents

# A hit as a record of an array. `input` is a row of the table of inputs, and `first` to `peak` are its segments.
HIT = np.dtype(
    [(name, np.int32) for name in ("input", "activity", "first", "last", "peak")]
    + [(name, np.float64) for name in ("start", "end", "score", "rank")]
)
_BATCH = 10_000  # inputs that become Python objects at once


class IndexedInput(NamedTuple):
    input: str  # its name
    path: str
    footage: str
    stamp: str
    fps: float | None
    lost: str  # as JSON
    recorded: datetime | None  # when it starts
    part: str  # the file of the index

    @property
    def lost_stretches(self) -> list[list[float]]:
        return [] if self.lost == "[]" else json.loads(self.lost)


@dataclass(slots=True)
class Hit:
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
        return self.source.recorded and self.source.recorded + timedelta(seconds=self.sighting.start)


@dataclass
class Found:
    """The inputs in the order in which they are listed, and the hits in that of their inputs."""

    index: Index
    inputs: pa.Table
    hits: np.ndarray  # of `HIT`
    searched: int  # inputs
    faults: list[str]  # about parts that could not be read

    def by_input(self) -> Iterator[tuple[IndexedInput, list[Hit]]]:
        bounds = np.searchsorted(self.hits["input"], np.arange(len(self.inputs) + 1)).tolist()
        for offset in range(0, len(self.inputs), _BATCH):
            columns = self.inputs.slice(offset, _BATCH).select(IndexedInput._fields).to_pydict().values()
            for number, source in enumerate(map(IndexedInput, *columns, strict=True), offset):
                records = self.hits[bounds[number] : bounds[number + 1]].tolist()
                yield source, [self._hit(source, record) for record in records]

    def surest_first(self) -> list[Hit]:
        """With their details."""
        hits = sorted((hit for _, hits in self.by_input() for hit in hits), key=lambda hit: -hit.rank)
        add_details(self.index, hits)
        return hits

    def _hit(self, source: IndexedInput, record: tuple) -> Hit:
        _, activity, first, last, peak, start, end, score, rank = record
        return Hit(
            source, Sighting(self.index.classes[activity], start, end, score), range(first, last + 1), peak, rank
        )


def add_details(index: Index, hits: Sequence[Hit], *, peaks: bool = True) -> None:
    """Reads each hit's agents and, with `peaks`, its peak segment, from only the groups of rows that hold them."""
    scores = list(map(score_column, index.classes))
    for part, group in groupby(sorted(hits, key=lambda hit: hit.source.part), lambda hit: hit.source.part):
        of_part = list(group)
        with index.reading(Path(part)) as file:
            stamps = pa.array([hit.source.stamp for hit in of_part])
            # A scan may have moved the rows since the search read them.
            offsets = pc.index_in(stamps, file.read(["stamp"])["stamp"].combine_chunks()).to_pylist()
            if None in offsets:
                raise UserError(f"A scan changed {index.folder} during the search. Search again.")
            rows = np.concatenate([np.add(hit.segments, at) for hit, at in zip(of_part, offsets, strict=True)])
            group_size = file.metadata.row_group(0).num_rows  # only the last group may be smaller
            groups, places = np.unique(rows // group_size, return_inverse=True)
            table = file.read_row_groups(groups.tolist(), ["agents", *(["start", "end", *scores] if peaks else [])])
        table, at = table.take(places * group_size + rows % group_size), 0
        texts = table["agents"].to_pylist()
        values = np.column_stack(table.drop_columns("agents").columns) if peaks else None
        for hit in of_part:
            of_segments = map(agents_from, filter(None, texts[at : at + len(hit.segments)]))
            hit.agents = joined_agents(hit.sighting.activity, of_segments)
            if values is not None:
                start, end, *of_classes = values[at + hit.segments.index(hit.peak)].tolist()
                hit.peak_times, hit.peak_scores = (start, end), dict(zip(index.classes, of_classes, strict=True))
            at += len(hit.segments)
