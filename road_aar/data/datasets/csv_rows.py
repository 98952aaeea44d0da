"""Parsing the CSV that lists a user's own clips, as people and spreadsheets save it. See docs/your-video.md."""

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
# Columns that may bound a row's stretch in other units or words. Passing them over would give the whole video.
_OTHER_BOUNDS = re.compile(
    r"(t|time|frame|clip)?(start|begin|first|from|end|stop|last|to|duration|length)"
    r"(frame|time|timestamp|stamp|ms|msec|millisecond|us|sec|second|min|minute|idx|index|no|number)*s?"
)
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_EGO = {"": NO_EGO} | {
    text: n for n, road in enumerate(TACO_LABELS.ego_classes) for text in (road, f"{n}", f"{n}.0", f"{n},0")
}
_TITLE_ROWS = 50


@dataclass
class Row:
    number: int  # as a spreadsheet counts it
    path: str
    split: str
    activities: set[str]
    ego: int
    masks: str
    fps: float | None
    span: tuple[float, float] | None = None  # start and end in seconds, for a stretch of the footage


def read_manifest(path: Path, label_space: LabelSpace | None = None) -> list[Row]:
    """The rows may name the classes of `label_space`, or without one, any atomic activity."""
    text = read_text(path, "CSV UTF-8")
    try:
        return parse_manifest(text, label_space or TACO_LABELS)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def parse_manifest(text: str, label_space: LabelSpace = TACO_LABELS) -> list[Row]:
    header, records = _after_header(re.sub(r'" +(?=[,;\t\r\n]|$)', '"', text))
    rows = []
    for number, cells in records:
        if any(cells) and _names(cells) != header:  # joined files repeat the header
            try:
                rows.append(_row(number, header, cells, label_space))
            except UserError as error:
                raise UserError(f"row {number}: {error}") from error
    if not rows:
        raise UserError("no clip is listed under the header.")
    return rows


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    number = 0
    try:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, cells in enumerate(reader, start=1):
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"row {number + 1}: a quote is not closed, or a cell is too long ({error}).") from error


def _names(cells: list[str]) -> list[str]:
    """The cells as a header: each one's column, or its own text for one that is not ours."""
    words = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    names = [
        next((name for name, known in _COLUMNS.items() if word in known and (word == name or name not in words)), word)
        for word in words
    ]
    while names and not names[-1]:
        names.pop()
    return names


def _after_header(text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    for delimiter in ",;\t":
        records = _records(text, delimiter)
        try:
            found = (_names(cells) for _, cells in islice(records, _TITLE_ROWS))
            header = next((names for names in found if {"path", "split", "activities"} <= set(names)), None)
        except UserError:
            continue  # quotes do not pair up with this separator
        if header:
            for name in (name for name in _COLUMNS if header.count(name) > 1):
                raise UserError(f"two columns stand for {name}. Keep one.")
            return header, records
    raise UserError("no header has the columns path, split and activities, between commas, semicolons or tabs.")


def _row(number: int, header: list[str], cells: list[str], label_space: LabelSpace) -> Row:
    values = dict.fromkeys([*_COLUMNS, *header], "") | dict(zip(header, cells, strict=False))
    if beyond := " ".join(cells[len(header) :]).strip():
        if header[-1] != "activities":
            raise UserError("it has more cells than the header. Put spaces between activities, or quotes around them.")
        values["activities"] += f" {beyond}"
    activities = set(class_names(values["activities"], label_space.custom_classes))
    if unlisted := sorted(activities.difference(label_space.classes)):
        raise UserError(f"{unlisted[0]} is not among the classes of labels.yaml. Add it there.")
    # An unquoted comma between two activities pushes the second into the next column.
    for cell in (values[name] for name in header if name not in _COLUMNS):
        stray = re.fullmatch(r"(?i)[ZC]\d-[ZC]\d:[CKP]\+?", cell) or cell in label_space.custom_classes
        if stray and class_name(cell, label_space.custom_classes) not in activities:
            raise UserError(f"{cell} is outside the activities column. Put spaces between a clip's activities.")
    _refuse_other_bounds(header, values)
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
        _rate(values["fps"]) if values["fps"] else None,
        _span(values["start"], values["end"], values["duration"] if "start" in header else ""),
    )


def _refuse_other_bounds(header: list[str], values: dict[str, str]) -> None:
    if "start" in header and {"end", "duration"} & set(header):
        return
    for name in (name for name in header if name not in _COLUMNS and _OTHER_BOUNDS.fullmatch(name)):
        is_length = name.startswith(("duration", "length"))  # which without a start only describes the clip
        if re.match(r"[.,]?\d", values[name]) and ("start" in header or not is_length):
            raise UserError(
                f"the column {name} may give a stretch of the video, which only start and end do, in seconds. "
                "Convert it; or if the whole file is the clip, remove it."
            )


def _rate(text: str) -> float:
    try:
        rate = float(text.replace(",", "."))
    except ValueError:
        rate = math.nan
    if not 0.01 <= rate <= 1000:
        raise UserError(f"fps is {text[:40]!r}, but must be a number from 0.01 to 1000.")
    return rate


def _span(start_text: str, end_text: str, duration_text: str) -> tuple[float, float] | None:
    """An empty start is the footage's start, and an empty end its end."""
    if duration_text and not end_text:
        end_text = f"{_seconds('start', start_text or '0') + _seconds('duration', duration_text):.6f}"
    if not (start_text or end_text):
        return None
    start, end = _seconds("start", start_text or "0"), _seconds("end", end_text) if end_text else math.inf
    if end <= start:
        raise UserError(f"end is {end_text}, which is not after the start, {start_text or 0}.")
    return start, end


def _seconds(column: str, text: str) -> float:
    """From seconds, m:s or h:m:s, with a decimal point or comma."""
    match = re.fullmatch(r"(?:(?:(\d{1,3}):)?(\d{1,4}):)?(\d{1,7}(?:[.,]\d*)?|[.,]\d+) ?s?", text)
    if not match:
        raise UserError(f"{column} is {text[:40]!r}, but must be seconds such as 95.5, or a time such as 1:35.5.")
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    if (match[2] and seconds >= 60) or (match[1] and minutes >= 60):
        raise UserError(f"{column} is {text}, which has over 59 minutes or seconds.")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise UserError(f"{column} is {text}, and its comma may mark thousands or decimals. Write it without one.")
    return round(3600 * hours + 60 * minutes + seconds, 6)
