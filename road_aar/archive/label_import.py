"""Turns Label Studio's export of corrected labels into a CSV of clips to train on."""

import csv
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from road_aar.archive.label_studio import (
    _CHOICES,
)
from road_aar.data.datasets.labels_file import find_labels_file
from road_aar.errors import UserError
from road_aar.labels.names import atomic_name
from road_aar.storage.files import read_json, write_bytes
from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

_EXPORT_AS_JSON = "In Label Studio, export as JSON, and not as JSON-MIN or CSV."


class LabelledClip(NamedTuple):
    """A time span of a recording with its split and its annotated activities. It becomes one row of the CSV."""

    path: str
    start: float
    end: float
    fps: float | None
    split: str
    activities: list[str]


def read_export(path: Path, val_share: float) -> list[LabelledClip]:
    """Read a Label Studio JSON export, and return a clip for each task that has a submitted annotation.

    A prediction alone is never used as a label. About `val_share` of the recordings go to val, and the rest to
    train. The choice depends on the recording's content fingerprint, so it is the same in every round of labelling.
    """
    if path.suffix.lower() in (".csv", ".tsv"):
        raise UserError(f"{path} is a table. {_EXPORT_AS_JSON}")
    tasks, clips, controls = read_json(path), [], set[str]()
    for number, task in enumerate(tasks if isinstance(tasks, list) else [tasks], start=1):
        try:
            data, results = task["data"], _submitted_results(task.get("annotations", []))
            ticks = {
                each["from_name"]: each["value"]["choices"] for each in results or () if "choices" in each["value"]
            }
            split = "val" if int(fingerprint(data["footage"]), 16) % 1000 < 1000 * val_share else "train"
            location = str(data["path"]), float(data["start"]), float(data["end"]), data.get("fps")
        except (TypeError, KeyError, ValueError, AttributeError) as error:
            raise UserError(
                f"{path}: task {number} is not one that `road-aar search --label-studio` wrote. {_EXPORT_AS_JSON}"
            ) from error
        controls |= ticks.keys()
        if results is not None:
            # A choice is a class name, which may be followed by a space and its description.
            names = [str(each).partition(" ")[0] for each in ticks.get(_CHOICES["from_name"], [])]
            clips.append(LabelledClip(*location, split, names))
    if controls and _CHOICES["from_name"] not in controls:
        raise UserError(f"{path} has no choices named activities. Keep that name in the labeling interface.")
    if not clips:
        raise UserError(f"No task of {path} has an annotation. Submit some in Label Studio, and give its export.")
    return clips


def _submitted_results(annotations: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """Return the `result` list of a task's ground-truth annotation, or else of its most recently updated one.

    Skipped annotations are ignored. Return None if there is no other.
    """
    submitted = [each for each in annotations if not each.get("was_cancelled")]
    if not submitted:
        return None
    chosen = max(submitted, key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or ""))
    return list(chosen["result"])


def write_clips(clips: Sequence[LabelledClip], out: Path) -> None:
    """Write the clips to `out` as a dataset CSV. An existing file with different content raises `UserError`.

    If any class is not an atomic activity, also write a labels.yaml beside the CSV, unless one exists.
    """
    names = sorted({name for clip in clips for name in clip.activities})
    if invalid := [name for name in names if not (atomic_name(name) or name[:1].isalnum() or name.startswith("_"))]:
        raise UserError(f"The choice {invalid[0]!r} cannot be the name of a class.")
    if invalid := [clip.path for clip in clips if not Path(clip.path).is_absolute()]:
        raise UserError(f"A task has the path {invalid[0]!r}, which is not absolute. Was it edited?")
    text = io.StringIO()
    csv.writer(text).writerows([LabelledClip._fields, *([*clip[:-1], " ".join(clip.activities)] for clip in clips)])
    content = text.getvalue().encode()
    if out.exists() and not (out.is_file() and out.read_bytes() == content):
        raise UserError(f"{out} exists, and may hold your edits. Choose another name, or delete it.")
    write_bytes(out, content)
    if not all(map(atomic_name, names)) and not find_labels_file(out.parent):
        write_bytes(out.parent / "labels.yaml", yaml.safe_dump({"classes": names}, allow_unicode=True).encode())
        log.info("Wrote %s, with the classes that were ticked.", out.parent / "labels.yaml")
