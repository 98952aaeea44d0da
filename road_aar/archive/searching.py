"""Answering a question from an index, with no model. Only the columns of the classes in question are read."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from road_aar.archive.hits import HIT, Found
from road_aar.archive.index import DamagedPart, Index, first_rows, score_column
from road_aar.errors import UserError
from road_aar.inference.recognition import runs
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
        self.wanted = matching_any(query.find, index.classes)
        self.companions = [matching_any([pattern], index.classes) for pattern in query.together_with]
        self.classes = list(dict.fromkeys([*self.wanted, *(name for names in self.companions for name in names)]))
        self.thresholds = index.settings.thresholds
        if query.threshold is not None:
            self.thresholds = dict.fromkeys(index.classes, query.threshold)

    def try_part(self, part: Path) -> tuple[pa.Table, np.ndarray, int] | str:
        """The part's inputs that are listed, their hits, and the number of all its inputs. Or else a message."""
        try:
            with self.index.reading(part, as_dictionaries=_NAMES) as file:
                columns = [*_NAMES, "fps", "recorded", "segment", "start", "end", *map(score_column, self.classes)]
                return self._search(part, file.read(columns, use_threads=False))
        except DamagedPart as error:
            return f"{error} Its inputs were not searched."
        except FileNotFoundError:
            return f"A scan changed {self.index.folder} during the search. Search again."

    def _search(self, part: Path, rows: pa.Table) -> tuple[pa.Table, np.ndarray, int]:
        scores = {name: rows[score_column(name)].to_numpy() for name in self.classes}
        segment, start, end = (rows[name].to_numpy() for name in ("segment", "start", "end"))
        firsts, follows = first_rows(rows), (segment > 0) & (start <= np.roll(end, 1))
        activity, first, last, peak, rank = map(np.concatenate, zip(*self._moments(scores, follows), strict=True))
        hits = np.empty(len(first), HIT)
        hits["input"], hits["activity"], hits["rank"] = np.searchsorted(firsts, first, "right") - 1, activity, rank
        hits["first"], hits["last"], hits["peak"] = segment[first], segment[last], segment[peak]
        hits["start"], hits["end"], hits["score"] = start[first], end[last], rank
        if self.query.unsure:
            hits["score"] = [scores[self.index.classes[each]][row] for each, row in zip(activity, peak, strict=True)]
        hits = hits[hits["end"] - hits["start"] >= self.query.min_duration - 1e-6]
        if self.query.top and len(hits) > self.query.top:
            hits = hits[hits["rank"] >= np.partition(hits["rank"], -self.query.top)[-self.query.top]]
        ranks = np.full(len(firsts), -1.0)
        np.maximum.at(ranks, hits["input"], hits["rank"])
        if self.query.is_as_recognize and self.query.find:  # which also ranks by scores under the threshold
            ranks = np.max([np.maximum.reduceat(scores[name], firsts) for name in self.wanted], 0).astype(float)
        listed = np.arange(len(firsts)) if self.every_input else np.unique(hits["input"])
        hits["input"] = np.searchsorted(listed, hits["input"])
        columns = {name: rows[name].take(firsts[listed]) for name in (*_NAMES, "fps", "recorded")}
        columns["recorded"] = pc.subtract(columns["recorded"], (1000 * start[firsts[listed]]).round().astype("m8[ms]"))
        columns |= {"part": pa.repeat(str(part), len(listed)), "rank": ranks[listed]}
        return pa.table(columns).select(_INPUTS.names).cast(_INPUTS), hits, len(firsts)

    def _moments(self, scores: dict[str, np.ndarray], follows: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """Some tuples of five arrays: each moment's class, its first, last and peak row, and its rank."""
        reached = {name: values >= self.thresholds[name] for name, values in scores.items()}
        counts = [sum(reached[name].astype(np.int16) for name in names) for names in self.companions]

        def has_company(name: str) -> np.ndarray:
            """An activity is no company for itself."""
            pairs = zip(self.companions, counts, strict=True)
            return np.all([count > (name in names) * reached[name] for names, count in pairs], 0)

        numbers = np.array([self.index.classes.index(name) for name in self.wanted])
        if self.query.unsure:
            nearness = [(1 - abs(scores[name] - self.thresholds[name])) * has_company(name) for name in self.wanted]
            best, nearest = np.max(nearness, 0), np.argmax(nearness, 0)
            # Neighbouring segments overlap, so only one that outranks both of them counts.
            before, after = np.roll(best, 1) * follows, np.roll(best * follows, -1)
            rows = np.flatnonzero((best > before) & (best >= after))
            return [(numbers[nearest[rows]], rows, rows, rows, best[rows])]
        found: list[tuple[np.ndarray, ...]] = []
        for number, name in zip(numbers, self.wanted, strict=True):
            first, last, peak = runs(scores[name], reached[name] & has_company(name), follows)
            found.append((np.full(len(first), number), first, last, peak, scores[name][peak]))
        return found
