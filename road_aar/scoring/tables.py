"""Formatting tables of results as CSV, Markdown, LaTeX and plain text. A user's text is escaped in each format."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

type Row = Mapping[str, Any]  # the result of `SeedComparison.summary`, plus the name of the `setting`


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return the rows as CSV text. Floats get six decimals, None becomes an empty cell, and formulas are escaped."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def as_markdown(rows: Sequence[Row], more_columns: Sequence[str] = ()) -> str:
    """Return the results as a Markdown table. `more_columns` names further keys of the rows to show."""
    header, *cells = _cells(rows, more_columns)
    for row in cells:
        row[0] = markdown_text(row[0])
    return tabulate(cells, header, "github", disable_numparse=True) + "\n"


def markdown_text(text: str) -> str:
    """Escape `text` for Markdown: join it into one line, and put a backslash before each special character."""
    return re.sub(r"[\\`*<>\[\]|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def as_latex(rows: Sequence[Row]) -> str:
    """Return the results as a LaTeX `tabular`, which needs the booktabs package."""
    header, *cells = _cells(rows)
    text = tabulate(cells, header, "latex_booktabs", disable_numparse=True).replace("±", r"$\pm$")
    # LaTeX would read a bracket or star at the start of a row as an option of the preceding rule or line break.
    return re.sub(r"(?m)^ ([\[*])", r" {}\1", text) + "\n"


def as_text(rows: Sequence[Row]) -> str:
    """Return the results as a plain-text table with aligned columns."""
    header, *cells = _cells(rows)
    return tabulate(cells, header, "plain", disable_numparse=True)


def table_notes(rows: Sequence[Row]) -> list[str]:
    """Return the footnotes for a table of results, which say what its figures cover and what limits them."""
    first = rows[0]
    notes = [f"On {first['clips']} {'synthetic ' if first['synthetic'] else ''}{first['split']} clips."]
    if any(row["seeds"] > 1 for row in rows):
        notes.append("The mAP is the mean over the seeds, with its standard deviation.")
    if any(row["difference"] is not None for row in rows):
        covers = "the clips and the seeds" if first["seeds"] > 1 else "the clips, but not the spread between seeds"
        notes.append(f"Each difference is paired. Its 95% interval covers the choice of {covers}.")
    if lacking := first["classes_without_positives"]:
        notes.append(f"The mAP is over {first['classes']} classes; {lacking} more have no positive in these clips.")
    if len({row["classes"] for row in rows}) > 1:
        notes.append("Each mAP is on its row's own classes, and each difference on those that both rows have.")
    if not all(row["held_out"] for row in rows):
        notes.append("Not held out: those models trained on these clips, or had their epoch chosen on them.")
    return notes


def _cells(rows: Sequence[Row], more_columns: Sequence[str] = ()) -> list[list[str]]:
    """Format the results as rows of strings: first the header, then one row for each setting."""
    agents = list(dict.fromkeys(key for row in rows for key in row if key.startswith("mAP@")))
    columns = [*agents, *more_columns]
    lines = [["Setting", "Seeds", "mAP", "Difference", "95% interval", *(key.removeprefix("mAP@") for key in columns)]]
    for row in rows:
        name = " ".join(row["setting"].split()) + ("" if row["held_out"] else " (not held out)")
        mean = f"{row['mAP']:.3f}" + ("" if row["mAP_std"] is None else f" ± {row['mAP_std']:.3f}")
        difference = ["", ""]
        if row["difference"] is not None:
            difference = [f"{row['difference']:+.3f}", f"{row['difference_low']:+.3f} to {row['difference_high']:+.3f}"]
        values = (row.get(key) for key in columns)
        more = ("" if each is None else f"{each:.3f}" if isinstance(each, float) else str(each) for each in values)
        lines.append([name, str(row["seeds"]), mean, *difference, *more])
    return lines


def _csv_cell(value: object) -> object:
    """Return a value as it should be written to a CSV cell.

    A float gets six decimals. Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if isinstance(value, float):
        return f"{value:.6f}"
    is_formula = isinstance(value, str) and re.match(r"\s*[=+@-]", value) and not re.fullmatch(r"-[\d.e-]+", value)
    return f"'{value}" if is_formula else value
