"""Parsing the CSV manifest of a user's own clips, in the forms that people and spreadsheets save.

docs/your-video.md describes the format.
"""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from road_aar.errors import UserError
from road_aar.labels.names import class_name, class_names
from road_aar.labels.space import NO_EGO, TACO_LABELS, LabelSpace
from road_aar.storage.files import read_text

# Each column is listed with the headings that are accepted for it, in lower case and without punctuation.
_COLUMNS = {
    "path": ("path", "paths", "video", "file", "filename", "folder", "clip", "videopath", "filepath"),
    "split": ("split", "set", "subset"),
    "activities": ("activities", "activity", "labels", "label", "activitynames", "classes"),
    "ego": ("ego",),
    "masks": ("masks", "mask"),
    "fps": ("fps",),
    "start": ("start", "starts", "starttime", "startsec", "startseconds", "begin"),
    "end": ("end", "ends", "endtime", "endsec", "endseconds", "stop"),
    "duration": ("duration", "durations", "durationsec", "durationseconds"),
}
# These headings may give a time range in other units or words. Ignoring them would silently select the whole video.
_UNSUPPORTED_TIME_COLUMN = re.compile(
    r"(t|time|frame|clip)?(start|begin|first|from|end|stop|last|to|duration|length)"
    r"(frame|time|timestamp|stamp|ms|msec|millisecond|us|sec|second|min|minute|idx|index|no|number)*s?"
)
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_EGO = {"": NO_EGO} | {
    text: n for n, road in enumerate(TACO_LABELS.ego_classes) for text in (road, f"{n}", f"{n}.0", f"{n},0")
}
_HEADER_SEARCH_ROWS = 50


@dataclass
class Row:
    """One parsed row of the CSV: a clip, its split and its labels."""

    number: int  # the row number, from 1, as a spreadsheet shows it
    path: str
    split: str
    activities: set[str]
    ego: int
    masks: str
    fps: float | None
    span: tuple[float, float] | None = None  # the start and end in seconds, if the clip is part of a recording


def read_manifest(path: Path, label_space: LabelSpace | None = None) -> list[Row]:
    """Read the CSV file that lists the clips, and return its rows.

    The rows may name the classes of `label_space`, or any atomic activity if that is None.
    """
    text = read_text(path, "CSV UTF-8")
    try:
        return parse_manifest(text, label_space or TACO_LABELS)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def parse_manifest(text: str, label_space: LabelSpace = TACO_LABELS) -> list[Row]:
    """Parse the text of a CSV that lists clips, and return its rows. An invalid row raises `UserError`.

    The delimiter is detected. Empty rows, repeated headers and title rows above the header are skipped.
    """
    header, records = _split_at_header(re.sub(r'" +(?=[,;\t\r\n]|$)', '"', text))
    rows = []
    for number, cells in records:
        if any(cells) and _column_names(cells) != header:  # concatenated files repeat the header
            try:
                rows.append(_parse_row(number, header, cells, label_space))
            except UserError as error:
                raise UserError(f"row {number}: {error}") from error
    if not rows:
        raise UserError("no clip is listed under the header.")
    return rows


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number (from 1) and the stripped cells of each CSV row."""
    number = 0
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, cells in enumerate(reader, start=1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"row {number + 1}: a quote is not closed, or a cell is too long ({error}).") from error


def _column_names(cells: list[str]) -> list[str]:
    """Return the canonical column name of each header cell, such as `path` for "File name".

    An unknown heading is returned in lower case, without spaces or punctuation. So is an alias whose column also
    appears under its canonical name. Trailing empty cells are dropped.
    """
    words = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    names = [
        next(
            (name for name, aliases in _COLUMNS.items() if word in aliases and (word == name or name not in words)),
            word,
        )
        for word in words
    ]
    while names and not names[-1]:
        names.pop()
    return names


def _split_at_header(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """Find the delimiter and the header row. Return the column names, and an iterator over the numbered rows below."""
    for delimiter in ",;\t":
        records = _records(text, delimiter)
        try:
            found = (_column_names(cells) for _, cells in islice(records, _HEADER_SEARCH_ROWS))
            header = next((names for names in found if {"path", "split", "activities"} <= set(names)), None)
        except UserError:
            continue  # quotes do not pair up with this separator
        if header:
            if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
                raise UserError(f"two columns stand for {repeated[0]}. Keep one.")
            return header, records
    raise UserError("no header has the columns path, split and activities, between commas, semicolons or tabs.")


def _parse_row(number: int, header: list[str], cells: list[str], label_space: LabelSpace) -> Row:
    """Validate the cells of one CSV row, and return them as a `Row`."""
    values = dict.fromkeys([*_COLUMNS, *header], "") | dict(zip(header, cells, strict=False))
    if extra_cells := " ".join(cells[len(header) :]).strip():
        if header[-1] != "activities":
            raise UserError("it has more cells than the header. Put spaces between activities, or quotes around them.")
        values["activities"] += f" {extra_cells}"
    activities = set(class_names(values["activities"], label_space.custom_classes))
    if unlisted := sorted(activities.difference(label_space.classes)):
        raise UserError(f"{unlisted[0]} is not among the classes of labels.yaml. Add it there.")
    # An unquoted comma between two activities pushes the second into the next column.
    for cell in (values[name] for name in header if name not in _COLUMNS):
        stray = re.fullmatch(r"(?i)[ZC]\d-[ZC]\d:[CKP]\+?", cell) or cell in label_space.custom_classes
        if stray and class_name(cell, label_space.custom_classes) not in activities:
            raise UserError(f"{cell} is outside the activities column. Put spaces between a clip's activities.")
    _refuse_unsupported_time_columns(header, values)
    if not values["path"]:
        raise UserError("the path is empty.")
    if values["split"].lower() not in _SPLITS:
        raise UserError(f"the split is {values['split'][:40]!r}, but must be train, val or test.")
    if values["ego"].upper() not in _EGO:
        raise UserError(
            f"ego is {values['ego'][:40]!r}, but must be the road that the ego ends on, Z1 to Z4, or 0 to 3."
        )
    return Row(
        number,
        values["path"],
        _SPLITS[values["split"].lower()],
        activities,
        _EGO[values["ego"].upper()],
        values["masks"],
        _parse_fps(values["fps"]) if values["fps"] else None,
        _parse_span(values["start"], values["end"], values["duration"] if "start" in header else ""),
    )


def _refuse_unsupported_time_columns(header: list[str], values: dict[str, str]) -> None:
    """Raise `UserError` if a row seems to give its time range in a column that is not read, such as `start_frame`.

    Such columns are allowed if the header also has `start`, and `end` or `duration`.
    """
    if "start" in header and {"end", "duration"} & set(header):
        return
    for name in (name for name in header if name not in _COLUMNS and _UNSUPPORTED_TIME_COLUMN.fullmatch(name)):
        is_length = name.startswith(("duration", "length"))  # without a start, a length selects no time range
        if re.match(r"[.,]?\d", values[name]) and ("start" in header or not is_length):
            raise UserError(
                f"the column {name} may give a stretch of the video, which only start and end do, in seconds. "
                "Convert it; or if the whole file is the clip, remove it."
            )


def _parse_fps(text: str) -> float:
    """Parse a frame rate with a decimal point or comma. Raise `UserError` unless it is from 0.01 to 1000."""
    try:
        rate = float(text.replace(",", "."))
    except ValueError:
        rate = math.nan
    if not 0.01 <= rate <= 1000:
        raise UserError(f"fps is {text[:40]!r}, but must be a number from 0.01 to 1000.")
    return rate


def _parse_span(start_text: str, end_text: str, duration_text: str) -> tuple[float, float] | None:
    """Return a row's (start, end) in seconds, or None if its time cells are all empty.

    An empty start is 0. An empty end is the start plus the duration, or infinity if that is empty too.
    """
    if duration_text and not end_text:
        end_text = f"{_parse_seconds('start', start_text or '0') + _parse_seconds('duration', duration_text):.6f}"
    if not (start_text or end_text):
        return None
    start, end = _parse_seconds("start", start_text or "0"), _parse_seconds("end", end_text) if end_text else math.inf
    if end <= start:
        raise UserError(f"end is {end_text}, which is not after the start, {start_text or 0}.")
    return start, end


def _parse_seconds(column: str, text: str) -> float:
    """Parse a time given as seconds, m:s or h:m:s, with a decimal point or comma, and return it in seconds.

    `column` names the cell in error messages.
    """
    match = re.fullmatch(r"(?:(?:(\d{1,3}):)?(\d{1,4}):)?(\d{1,7}(?:[.,]\d*)?|[.,]\d+) ?s?", text)
    if not match:
        raise UserError(f"{column} is {text[:40]!r}, but must be seconds such as 95.5, or a time such as 1:35.5.")
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    if (match[2] and seconds >= 60) or (match[1] and minutes >= 60):
        raise UserError(f"{column} is {text}, which has over 59 minutes or seconds.")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise UserError(f"{column} is {text}, and its comma may mark thousands or decimals. Write it without one.")
    return round(3600 * hours + 60 * minutes + seconds, 6)
