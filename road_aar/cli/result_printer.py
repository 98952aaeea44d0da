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
    """A context manager that prints the results of `recognize` as text, CSV or JSON, each as it arrives.

    Even after an interruption, the output is a complete JSON list or CSV table. If `among` names the classes to
    search for, results are instead held back and printed on exit, the highest-scoring inputs first; until then, each
    input that has a hit is logged.
    """

    def __init__(self, output_format: str, among: set[str] | None, threshold: float | None) -> None:
        self.output_format, self.among, self.threshold = output_format, among, threshold
        self._held: list[Recognition] = []
        self._found_any = False
        self._printed = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Print the results that were held back, highest score first, and close the JSON list."""
        for result in sorted(self._held, key=lambda result: -self._best_score(result)[0]):
            self._print(result)
        if self._held and not self._found_any and self.output_format != "text":
            nearest = max(self._held, key=self._best_score)
            score, name = self._best_score(nearest)
            log.info("Nothing was found; the nearest is %s, at %.2f, in %s.", name, score, printable(nearest.name))
        if self.output_format == "json":
            _write(json_list_end(self._printed))

    def add(self, result: Recognition) -> None:
        """Print a result now or, when searching for classes, log its hits and hold it back until exit."""
        if not self.among:
            self._print(result)
            return
        self._held.append(result)
        if sightings := result.sightings(self.among, self.threshold):
            self._found_any = True
            log.info("%s: %s", printable(result.name), ", ".join(dict.fromkeys(each.activity for each in sightings)))

    def _best_score(self, result: Recognition) -> tuple[float, str]:
        """Return the result's highest score and its class, among the searched classes if there are any."""
        return max((score, name) for name, score in result.scores.items() if not self.among or name in self.among)

    def _print(self, result: Recognition) -> None:
        """Print one input's detected activities in the chosen format: by score when searching, otherwise by time."""
        sightings = result.sightings(self.among, self.threshold)
        if self.among:
            sightings.sort(key=lambda each: -each.score)
        _write(
            {"json": self._as_json, "csv": self._as_csv, "text": self._as_text}[self.output_format](result, sightings)
        )
        self._printed += 1

    def _as_json(self, result: Recognition, sightings: list[Sighting]) -> str:
        """Format a result as the next item of the JSON list."""
        return json_list_item(result.as_json(sightings), self._printed)

    def _as_csv(self, result: Recognition, sightings: list[Sighting]) -> str:
        """Format a result as CSV rows, preceded by the header if it is the first."""
        return ("" if self._printed else CSV_HEADER) + as_csv(result.name, sightings)

    def _as_text(self, result: Recognition, sightings: list[Sighting]) -> str:
        """Format a result as the input's name and a line per sighting, or its best-scoring class if it has none."""
        score, best = self._best_score(result)
        nothing = f"  nothing; the nearest is {best}, at {score:.2f}" if score else "  nothing"
        return "\n".join([printable(result.name), *(map(as_line, sightings) if sightings else [nothing]), ""])


def json_list_item(item: object, position: int) -> str:
    """Format the item at `position`, from 0, of a JSON list that is printed one item to a line."""
    return f"{',' if position else '['}{json.dumps(item)}\n"


def json_list_end(length: int) -> str:
    """Return the text that closes a JSON list after `length` items from `json_list_item`."""
    return "]\n" if length else "[]\n"


def as_csv(name: str, sightings: Iterable[Sighting]) -> str:
    """Format the sightings of the input `name` as CSV rows with the columns of `CSV_HEADER`, without that header."""
    name, text = _escape_formula(name), io.StringIO()
    rows = ([name, *each[:3], f"{each.score:.4f}", each.description] for each in sightings)
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_line(sighting: Sighting) -> str:
    """Format a sighting as one indented line: its start and end, score, class and description."""
    (activity, start, end, score), words = sighting, sighting.description
    return f"  {clock(start)}-{clock(end)}  {score:.2f}  {activity:8}" + (f"  {words}" if words != activity else "")


def printable(name: str) -> str:
    """Return `name` unchanged, or quoted and escaped if it has characters that cannot be printed."""
    return name if name.isprintable() else ascii(name)


def _write(text: str) -> None:
    """Write text to stdout and flush it, in the main process only, without disturbing any progress bar."""
    if distributed.is_main():
        with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
            print(text, end="", flush=True)


def _escape_formula(path: str) -> str:
    """Return the path in a form that a spreadsheet will not run as a formula.

    A path that starts with `=`, `+`, `-` or `@` gets the prefix `./`, which names the same file. Carriage returns
    become spaces.
    """
    path = path.replace("\r", " ")
    return f"./{path}" if path.lstrip().startswith(("=", "+", "-", "@")) else path
