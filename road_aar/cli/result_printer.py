"""Printing what `recognize` finds, as text, CSV or JSON."""

import csv
import io
import json
import logging
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Self

from tqdm import tqdm

from road_aar.inference.recognition import Recognition, Sighting, clock
from road_aar.runtime import distributed

log = logging.getLogger(__name__)

CSV_HEADER = ",".join(["input", *Sighting._fields, "description"]) + "\n"


class ResultPrinter:
    """Prints each result as it comes. Even after an interruption, the output is a whole JSON list or CSV table.

    With `among`, the classes that were searched for, the surest inputs go first. They are then printed at the end,
    and each hit is logged as it comes.
    """

    def __init__(self, form: str, among: set[str] | None, threshold: float | None) -> None:
        self.form, self.among, self.threshold = form, among, threshold
        self._held: list[Recognition] = []
        self._printed = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for result in sorted(self._held, key=lambda result: -self._best(result)[0]):
            self._print(result)
        if self.form == "json":
            _write("]\n" if self._printed else "[]\n")

    def add(self, result: Recognition) -> None:
        if not self.among:
            self._print(result)
            return
        self._held.append(result)
        if sightings := result.sightings(self.among, self.threshold):
            log.info("%s: %s", printable(result.name), ", ".join(dict.fromkeys(each.activity for each in sightings)))

    def _best(self, result: Recognition) -> tuple[float, str]:
        return max((score, name) for name, score in result.scores.items() if not self.among or name in self.among)

    def _print(self, result: Recognition) -> None:
        sightings = result.sightings(self.among, self.threshold)
        if self.among:
            sightings.sort(key=lambda each: -each.score)
        _write({"json": self._as_json, "csv": self._as_csv, "text": self._as_text}[self.form](result, sightings))
        self._printed += 1

    def _as_json(self, result: Recognition, sightings: list[Sighting]) -> str:
        return f"{',' if self._printed else '['}{json.dumps(result.as_json(sightings))}\n"

    def _as_csv(self, result: Recognition, sightings: list[Sighting]) -> str:
        return ("" if self._printed else CSV_HEADER) + as_csv(result.name, sightings)

    def _as_text(self, result: Recognition, sightings: list[Sighting]) -> str:
        score, best = self._best(result)
        nothing = f"  nothing; the nearest is {best}, at {score:.2f}" if score else "  nothing"
        return "\n".join([printable(result.name), *(map(as_line, sightings) if sightings else [nothing]), ""])


def as_csv(name: str, sightings: Iterable[Sighting]) -> str:
    name, text = _never_a_formula(name), io.StringIO()
    rows = ([name, *each[:3], f"{each.score:.4f}", each.description] for each in sightings)
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_line(sighting: Sighting) -> str:
    (activity, start, end, score), words = sighting, sighting.description
    return f"  {clock(start)}-{clock(end)}  {score:.2f}  {activity:8}" + (f"  {words}" if words != activity else "")


def printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def _write(text: str) -> None:
    if distributed.is_main():
        with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
            print(text, end="", flush=True)


def _never_a_formula(path: str) -> str:
    """A spreadsheet would take a path that starts so for a formula. `./` names the same file."""
    path = path.replace("\r", " ")
    return f"./{path}" if path.lstrip().startswith(("=", "+", "-", "@")) else path
