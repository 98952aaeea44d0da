"""Answering a question from an index, with no model."""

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
from road_aar.inference.recognition import following, runs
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
    find: Sequence[str] = ()  # patterns. With none, every class is searched for
    together_with: Sequence[str] = ()  # for each of these patterns, another activity must happen at the same time
    threshold: float | None = None
    min_duration: float = 0
    top: int | None = None
    unsure: bool = False  # single segments whose scores are nearest to the threshold, in place of those above it

    def __post_init__(self) -> None:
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
    def is_as_recognize(self) -> bool:
        """Whether `recognize` could ask it."""
        return not (self.together_with or self.min_duration or self.top)


def search_index(index: Index, query: Query, *, every_input: bool = False) -> Found:
    """With `every_input`, those without a hit are listed too. The order is that of `recognize`."""
    search = _PartSearch(index, query, every_input)
    with ThreadPoolExecutor(min(_MOST_THREADS, resources.cores())) as pool:
        outcomes = list(pool.map(search.try_part, index.parts()))
    results = [each for each in outcomes if not isinstance(each, str)]
    offset = 0
    for of_part, hits, _ in results:
        hits["input"] += offset
        offset += len(of_part)
    inputs = pa.concat_tables([_INPUTS.empty_table(), *(each for each, _, _ in results)])
    hits = np.concatenate([np.empty(0, HIT), *(each for _, each, _ in results)])
    searched, faults = sum(count for *_, count in results), [each for each in outcomes if isinstance(each, str)]
    # Names are sorted as a walk through their folders meets them.
    keys = {"name": pc.replace_substring(inputs["input"], "/", "\0"), "rank": inputs["rank"]}
    is_ranked = bool(query.find) or not query.is_as_recognize
    order = pc.sort_indices(pa.table(keys), [*[("rank", "descending")] * is_ranked, ("name", "ascending")]).to_numpy()
    hits["input"] = np.argsort(order)[hits["input"]]
    within_input = (hits["start"], -hits["rank"]) if is_ranked else (-hits["rank"], hits["start"])
    hits = hits[np.lexsort((hits["activity"], *within_input, hits["input"]))]
    if query.top:
        hits = hits[np.sort(np.argsort(-hits["rank"], kind="stable")[: query.top])]
        kept, hits["input"] = np.unique(hits["input"], return_inverse=True)
        order = order[kept]
    return Found(index, inputs.take(order), hits, searched, faults)


class _PartSearch:
    def __init__(self, index: Index, query: Query, every_input: bool) -> None:
        self.index, self.query, self.every_input = index, query, every_input
        wanted = matching_any(query.find, index.classes)
        companions = [matching_any([pattern], index.classes) for pattern in query.together_with]
        # The classes that are read. The first `self.wanted` of them are those to find.
        self.classes = list(dict.fromkeys([*wanted, *chain(*companions)]))
        self.wanted, self.numbers = len(wanted), np.array(list(map(index.classes.index, wanted)))
        self.companions = [np.isin(self.classes, names) for names in companions]
        least = [
            index.settings.thresholds[name] if query.threshold is None else query.threshold for name in self.classes
        ]
        self.thresholds = np.array(least, np.float32)[:, None]
        needs_low_scores = query.unsure or min(least) < LEAST_NOTABLE or (every_input and query.find)
        self.score_columns = list(map(score_column, self.classes)) if needs_low_scores else ["notable"]
        self.positions = np.full(len(index.classes), -1)  # of each of the index's classes among those that are read
        self.positions[list(map(index.classes.index, self.classes))] = range(len(self.classes))

    def try_part(self, part: Path) -> tuple[pa.Table, np.ndarray, int] | str:
        """The part's inputs that are listed, their hits, and the number of all its inputs. Or else a message."""
        try:
            with self.index.reading(part, as_dictionaries=_NAMES) as file:
                columns = [*_NAMES, "fps", "recorded", "segment", "start", "end", *self.score_columns]
                return self._search(part, file.read(columns, use_threads=False))
        except DamagedPart as error:
            return f"{error} Its inputs were not searched."
        except FileNotFoundError:
            return f"A scan changed {self.index.folder} during the search. Search again."

    def _search(self, part: Path, rows: pa.Table) -> tuple[pa.Table, np.ndarray, int]:
        scores = self._scores(rows)
        segment, start, end = (rows[name].to_numpy() for name in ("segment", "start", "end"))
        firsts, follows = first_rows(rows), (segment > 0) & following(start, end)
        number, first, last, peak, rank = self._moments(scores, follows)
        hits = np.empty(len(first), HIT)
        hits["input"], hits["activity"] = np.searchsorted(firsts, first, "right") - 1, self.numbers[number]
        hits["first"], hits["last"], hits["peak"] = segment[first], segment[last], segment[peak]
        hits["start"], hits["end"], hits["score"], hits["rank"] = start[first], end[last], scores[number, peak], rank
        hits = hits[hits["end"] - hits["start"] >= self.query.min_duration - 1e-6]
        if self.query.top and len(hits) > self.query.top:
            hits = hits[hits["rank"] >= np.partition(hits["rank"], -self.query.top)[-self.query.top]]
        ranks = np.full(len(firsts), -1.0)
        np.maximum.at(ranks, hits["input"], hits["rank"])
        if self.query.is_as_recognize and self.query.find:  # which also ranks by scores under the threshold
            ranks = np.maximum.reduceat(scores[: self.wanted].max(0), firsts).astype(float)
        listed = np.arange(len(firsts)) if self.every_input else np.unique(hits["input"])
        hits["input"] = np.searchsorted(listed, hits["input"])
        columns = {name: rows[name].take(firsts[listed]) for name in (*_NAMES, "fps", "recorded")}
        columns["recorded"] = pc.subtract(columns["recorded"], (1000 * start[firsts[listed]]).round().astype("m8[ms]"))
        columns |= {"part": pa.repeat(str(part), len(listed)), "rank": ranks[listed]}
        return pa.table(columns).select(_INPUTS.names).cast(_INPUTS), hits, len(firsts)

    def _scores(self, rows: pa.Table) -> np.ndarray:
        """(classes, rows). Where only the notable scores were read, the others are 0."""
        if self.score_columns != ["notable"]:
            return np.stack([rows[name].to_numpy() for name in self.score_columns])
        notable, scores = rows["notable"].combine_chunks(), np.zeros((len(self.classes), len(rows)), np.float32)
        numbers, values = (each.to_numpy() for each in notable.flatten().flatten())
        positions, of_rows = self.positions[numbers], notable.value_parent_indices().to_numpy()
        scores[positions[positions >= 0], of_rows[positions >= 0]] = values[positions >= 0]
        return scores

    def _moments(self, scores: np.ndarray, follows: np.ndarray) -> tuple[np.ndarray, ...]:
        """From (classes, rows): each moment's class, its first, last and peak row, and its rank."""
        reached, wanted = scores >= self.thresholds, slice(self.wanted)
        allowed = np.ones_like(reached[wanted]) if self.query.unsure else reached[wanted]
        for fits in self.companions:  # an activity is no company for itself
            allowed = allowed & (reached[fits].sum(0, np.int16) > (fits[wanted, None] & reached[wanted]))
        if not self.query.unsure:
            number, first, last, peak = runs(scores, allowed, follows)
            return number, first, last, peak, scores[number, peak]
        nearness = (1 - abs(scores[wanted] - self.thresholds[wanted])) * allowed
        best = nearness.max(0)
        # Neighbouring segments overlap, so only one that outranks both of them counts.
        rows = np.flatnonzero((best > np.roll(best, 1) * follows) & (best >= np.roll(best * follows, -1)))
        rows = rows[np.argsort(-best[rows], kind="stable")[: self.query.top]]
        return nearness[:, rows].argmax(0), rows, rows, rows, best[rows]
