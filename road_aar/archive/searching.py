"""Searching the stored scores of an index for activities, without running a model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from road_aar.archive.hits import HIT, Found
from road_aar.archive.index import LEAST_NOTABLE, DamagedPart, Index, first_rows, score_column
from road_aar.errors import UserError
from road_aar.inference.segment_runs import continues_previous, threshold_runs
from road_aar.labels.names import matching_any
from road_aar.runtime import resources
from road_aar.scoring.thresholds import require_threshold

_NAMES = ["input", "path", "footage", "stamp", "lost"]
_INPUTS = pa.schema(
    dict.fromkeys([*_NAMES, "part"], pa.string()) | {"fps": pa.float64(), "recorded": pa.timestamp("ms"), "rank": "f8"}
)
_MOST_THREADS = 8


@dataclass
class Query:
    """What to search an index for. The fields correspond to the options of `road-aar search`."""

    find: Sequence[str] = ()  # These are patterns. With none, every class is searched for.
    together_with: Sequence[str] = ()  # For each pattern, another matching activity must happen at the same time.
    threshold: float | None = None
    min_duration: float = 0
    top: int | None = None
    unsure: bool = False  # If set, find the single segments whose scores are nearest to the threshold.

    def __post_init__(self) -> None:
        """Raise `UserError` for a value that is out of range, or for options that cannot be combined."""
        require_threshold(self.threshold)
        if not self.min_duration >= 0:
            raise UserError(f"--min-duration is {self.min_duration}, but must be 0 seconds or more.")
        if self.top is not None and self.top < 1:
            raise UserError(f"--top is {self.top}, but must be 1 or more.")
        if self.unsure and self.top is None:
            raise UserError("--unsure ranks all moments. Say how many with --top.")
        if self.unsure and self.min_duration:
            raise UserError("--unsure gives single segments, so leave out --min-duration.")

    @property
    def behaves_like_recognize(self) -> bool:
        """Return whether the query uses only options that `recognize` has too, and so must give the same results."""
        return not (self.together_with or self.min_duration or self.top)


def search_index(index: Index, query: Query, *, every_input: bool = False) -> Found:
    """Search all parts of an index in parallel threads, and return the hits with their inputs.

    With patterns to find, or any option that `recognize` lacks, the best inputs and hits come first. Otherwise
    inputs are ordered by name and hits by time, as in `recognize`. `every_input` also lists the inputs without a
    hit. A part that is damaged or has disappeared adds a message to the result's `faults`.
    """
    search = _PartSearch(index, query, every_input)
    with ThreadPoolExecutor(min(_MOST_THREADS, resources.cores())) as pool:
        outcomes = list(pool.map(search.try_part, index.parts()))
    results = [each for each in outcomes if not isinstance(each, str)]
    offset = 0
    for result in results:
        result.hits["input"] += offset
        offset += len(result.inputs)
    inputs = pa.concat_tables([_INPUTS.empty_table(), *(result.inputs for result in results)])
    hits = np.concatenate([np.empty(0, HIT), *(result.hits for result in results)])
    searched = sum(result.searched for result in results)
    faults = [each for each in outcomes if isinstance(each, str)]
    # With NUL in place of the separator, names sort in the order in which a walk through the folders visits them.
    keys = {"name": pc.replace_substring(inputs["input"], "/", "\0"), "rank": inputs["rank"]}
    is_ranked = bool(query.find) or not query.behaves_like_recognize
    sort_keys = [("rank", "descending"), ("name", "ascending")] if is_ranked else [("name", "ascending")]
    order = pc.sort_indices(pa.table(keys), sort_keys).to_numpy()
    hits["input"] = np.argsort(order)[hits["input"]]
    within_input = (hits["start"], -hits["rank"]) if is_ranked else (-hits["rank"], hits["start"])
    hits = hits[np.lexsort((hits["activity"], *within_input, hits["input"]))]
    if query.top:
        hits = hits[np.sort(np.argsort(-hits["rank"], kind="stable")[: query.top])]
        kept, hits["input"] = np.unique(hits["input"], return_inverse=True)
        order = order[kept]
    return Found(index, inputs.take(order), hits, searched, faults)


@dataclass
class _PartResult:
    """What a search found in one part of the index."""

    inputs: pa.Table  # the inputs to list, with the schema `_INPUTS`
    hits: np.ndarray  # a structured array of dtype `HIT`
    searched: int  # the number of all inputs in the part


class _PartSearch:
    """A query that is resolved against an index's classes and thresholds, ready to be run on each part."""

    def __init__(self, index: Index, query: Query, every_input: bool) -> None:
        self.index, self.query, self.every_input = index, query, every_input
        wanted = matching_any(query.find, index.classes)
        companions = [matching_any([pattern], index.classes) for pattern in query.together_with]
        # Only these classes are read. The first `self.wanted_count` are searched for, and the rest are for `--with`.
        self.classes = list(dict.fromkeys([*wanted, *chain(*companions)]))
        self.wanted_count, self.class_numbers = len(wanted), np.array(list(map(index.classes.index, wanted)))
        self.companions = [np.isin(self.classes, names) for names in companions]
        thresholds = [
            index.settings.thresholds[name] if query.threshold is None else query.threshold for name in self.classes
        ]
        self.thresholds = np.array(thresholds, np.float32)[:, None]
        needs_low_scores = query.unsure or min(thresholds) < LEAST_NOTABLE or (every_input and query.find)
        self.score_columns = list(map(score_column, self.classes)) if needs_low_scores else ["notable"]
        # This maps each of the index's classes to its position in `self.classes`, or to -1 if it is not read.
        self.positions = np.full(len(index.classes), -1)
        self.positions[list(map(index.classes.index, self.classes))] = range(len(self.classes))

    def try_part(self, part: Path) -> _PartResult | str:
        """Read and search one part. Return its result, or an error message if it is damaged or has disappeared."""
        try:
            with self.index.reading(part, as_dictionaries=_NAMES) as file:
                columns = [*_NAMES, "fps", "recorded", "segment", "start", "end", *self.score_columns]
                return self._search(part, file.read(columns, use_threads=False))
        except DamagedPart as error:
            return f"{error} Its inputs were not searched."
        except FileNotFoundError:
            return self.index.changed_during_search

    def _search(self, part: Path, rows: pa.Table) -> _PartResult:
        """Find the hits in the rows of one part, and return them with the inputs to list.

        With `top`, hits that cannot be among the best are already dropped here.
        """
        scores = self._scores(rows)
        segment, start, end = (rows[name].to_numpy() for name in ("segment", "start", "end"))
        input_starts, follows = first_rows(rows), (segment > 0) & continues_previous(start, end)
        class_position, first, last, peak, rank = self._moments(scores, follows)
        hits = np.empty(len(first), HIT)
        hits["input"], hits["activity"] = (
            np.searchsorted(input_starts, first, "right") - 1,
            self.class_numbers[class_position],
        )
        hits["first"], hits["last"], hits["peak"] = segment[first], segment[last], segment[peak]
        hits["start"], hits["end"], hits["score"], hits["rank"] = (
            start[first],
            end[last],
            scores[class_position, peak],
            rank,
        )
        hits = hits[hits["end"] - hits["start"] >= self.query.min_duration - 1e-6]
        if self.query.top and len(hits) > self.query.top:
            hits = hits[hits["rank"] >= np.partition(hits["rank"], -self.query.top)[-self.query.top]]
        ranks = np.full(len(input_starts), -1.0)
        np.maximum.at(ranks, hits["input"], hits["rank"])
        # `recognize` ranks inputs by their highest score, even if that is under the threshold.
        if self.query.behaves_like_recognize and self.query.find:
            ranks = np.maximum.reduceat(scores[: self.wanted_count].max(0), input_starts).astype(float)
        listed = np.arange(len(input_starts)) if self.every_input else np.unique(hits["input"])
        hits["input"] = np.searchsorted(listed, hits["input"])
        columns = {name: rows[name].take(input_starts[listed]) for name in (*_NAMES, "fps", "recorded")}
        columns["recorded"] = pc.subtract(
            columns["recorded"], (1000 * start[input_starts[listed]]).round().astype("m8[ms]")
        )
        columns |= {"part": pa.repeat(str(part), len(listed)), "rank": ranks[listed]}
        return _PartResult(pa.table(columns).select(_INPUTS.names).cast(_INPUTS), hits, len(input_starts))

    def _scores(self, rows: pa.Table) -> np.ndarray:
        """Return the scores of `self.classes` in the rows, with shape (classes, rows).

        If only the `notable` column was read, scores under `LEAST_NOTABLE` are 0.
        """
        if self.score_columns != ["notable"]:
            return np.stack([rows[name].to_numpy() for name in self.score_columns])
        notable, scores = rows["notable"].combine_chunks(), np.zeros((len(self.classes), len(rows)), np.float32)
        class_numbers, values = (each.to_numpy() for each in notable.flatten().flatten())
        positions, row_numbers = self.positions[class_numbers], notable.value_parent_indices().to_numpy()
        scores[positions[positions >= 0], row_numbers[positions >= 0]] = values[positions >= 0]
        return scores

    def _moments(self, scores: np.ndarray, follows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Find the candidate hits in scores of shape (classes, rows), and return five arrays with an entry for each.

        The arrays hold the position in `self.classes`, the first row, the last row, the peak row and the rank. A hit
        is a run of rows that reach the threshold, ranked by its peak score. With `unsure`, it is a single row,
        ranked by its nearness to the threshold. `follows` marks the rows that continue the previous row without a
        gap.
        """
        reached, wanted = scores >= self.thresholds, slice(self.wanted_count)
        allowed = np.ones_like(reached[wanted]) if self.query.unsure else reached[wanted]
        for companion in self.companions:  # An activity does not count as its own companion.
            allowed = allowed & (reached[companion].sum(0, np.int16) > (companion[wanted, None] & reached[wanted]))
        if not self.query.unsure:
            class_position, first, last, peak = threshold_runs(scores, allowed, follows)
            return class_position, first, last, peak, scores[class_position, peak]
        nearness = (1 - abs(scores[wanted] - self.thresholds[wanted])) * allowed
        best = nearness.max(0)
        # Neighbouring segments overlap, so a segment counts only if it outranks both of its neighbours.
        rows = np.flatnonzero((best > np.roll(best, 1) * follows) & (best >= np.roll(best * follows, -1)))
        rows = rows[np.argsort(-best[rows], kind="stable")[: self.query.top]]
        return nearness[:, rows].argmax(0), rows, rows, rows, best[rows]
