"""Printing what `recognize` finds, as text, CSV or JSON."""

import csv
import io
import json
import logging
import sys
from contextlib import nullcontext
from typing import Self

from tqdm import tqdm

from road_aar.inference.recognition import Recognition, Sighting
from road_aar.runtime import distributed

log = logging.getLogger(__name__)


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
            log.info("%s: %s", _printable(result.name), ", ".join(dict.fromkeys(each.activity for each in sightings)))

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
        header = [] if self._printed else [["input", *Sighting._fields, "description"]]
        rows = [[_never_a_formula(result.name), *each[:3], f"{each.score:.4f}", each.description] for each in sightings]
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*header, *rows])
        return text.getvalue()

    def _as_text(self, result: Recognition, sightings: list[Sighting]) -> str:
        lines = [
            f"  {_clock(each.start)}-{_clock(each.end)}  {each.score:.2f}  {each.activity:8}"
            + (f"  {each.description}" if each.description != each.activity else "")
            for each in sightings
        ]
        score, best = self._best(result)
        nothing = f"  nothing; the nearest is {best}, at {score:.2f}" if score else "  nothing"
        return "\n".join([_printable(result.name), *(lines or [nothing]), ""])


def _write(text: str) -> None:
    if distributed.is_main():
        with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
            print(text, end="", flush=True)


def _printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def _never_a_formula(path: str) -> str:
    """A spreadsheet would take a path that starts so for a formula. `./` names the same file."""
    path = path.replace("\r", " ")
    return f"./{path}" if path.lstrip().startswith(("=", "+", "-", "@")) else path


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
