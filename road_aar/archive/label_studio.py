"""Exporting hits as Label Studio tasks, and importing its annotations as a CSV of clips. See docs/search.md."""

import csv
import io
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml

from road_aar.archive.cutting import Cutter, for_each_hit
from road_aar.archive.hits import Hit
from road_aar.archive.index import Index
from road_aar.data.datasets.labels_file import find_labels_file
from road_aar.errors import UserError
from road_aar.labels.names import atomic_name, in_words
from road_aar.labels.space import TACO_LABELS
from road_aar.report.templates import write_from_template
from road_aar.storage import outputs
from road_aar.storage.files import read_json, write_bytes, write_json
from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

TASKS_FILE, INTERFACE_FILE, VIDEOS = "tasks.json", "interface.xml", "videos"
_EXPORT_AS_JSON = "In Label Studio, export as JSON, and not as JSON-MIN or CSV."
_CHOICES = {"from_name": "activities", "to_name": "video", "type": "choices"}  # These must match labelling.xml.


class LabelledClip(NamedTuple):
    """A time span of a recording with its split and its annotated activities. It becomes one row of the CSV."""

    path: str
    start: float
    end: float
    fps: float | None
    split: str
    activities: list[str]


def require_replaceable_tasks(folder: Path) -> None:
    """Raise `UserError` unless the tasks file and the interface file in `folder` can safely be overwritten.

    A Label Studio export carries the same signature as the tasks that it came from, but holds a person's work. A
    tasks file that contains annotations is therefore refused too.
    """
    for name in (TASKS_FILE, INTERFACE_FILE):
        outputs.require_replaceable(folder / name, outputs.LABELLING_FILE)
    if (folder / TASKS_FILE).is_file() and b'"annotations"' in (folder / TASKS_FILE).read_bytes():
        raise UserError(f"{folder / TASKS_FILE} holds annotations, so it is not replaced. Choose another folder.")


def write_tasks(index: Index, hits: Sequence[Hit], folder: Path, faults: list[str]) -> int:
    """Write Label Studio tasks for the hits to `folder`, with their videos and the interface, and return how many.

    A task is a hit's peak segment, which has the length of the clips that the model sees. Hits that share that
    segment give one task. A hit whose video cannot be cut is left out, and a message is appended to `faults`.
    """
    distinct = {(hit.source.footage, hit.peak): hit for hit in hits}

    def task(cutter: Cutter, hit: Hit) -> dict[str, Any]:
        """Cut the video of the hit's peak segment, and return the Label Studio task that shows it."""
        return _task(index, hit, cutter.cut(*hit.peak_times, folder / VIDEOS).name, float(cutter.source.fps))

    tasks = [each for _, each in for_each_hit(list(distinct.values()), task, faults)]
    write_json(folder / TASKS_FILE, tasks)
    # A fine-tuned model may know only some of the 64 atomic activities, but an annotator must be able to tick any.
    atomic = TACO_LABELS.classes if any(map(atomic_name, index.classes)) else ()
    custom = [name for name in index.classes if not atomic_name(name)]
    content = {"classes": [*custom, *sorted(atomic)], "made_by": outputs.signature("search")}
    write_from_template(__package__, "labelling.xml", folder / INTERFACE_FILE, **content)
    return len(tasks)


def _task(index: Index, hit: Hit, video_name: str, frame_rate: float) -> dict[str, Any]:
    """Return the Label Studio task for a hit's peak segment, with the classes that reach their thresholds ticked."""
    (start, end), source = hit.peak_times, hit.source
    ticked = [name for name, score in hit.peak_scores.items() if score >= index.settings.thresholds[name]]
    lines = [f"{hit.peak_scores[name]:.2f} {name} ({in_words(name)})" for name in ticked]
    data = {
        "video": f"/data/local-files/?d={VIDEOS}/{quote(video_name)}",
        "frame_rate": frame_rate,
        "predicted": "\n".join(["The model ticked:", *lines]) if ticked else "The model ticked nothing.",
        "found_for": hit.sighting.activity,
        "path": source.path,
        "start": start,
        "end": end,
        "fps": source.fps,
        "footage": source.footage,
        "model": index.settings.model,
        "made_by": outputs.signature("search"),
    }
    result = [_CHOICES | {"value": {"choices": ticked}}] if ticked else []
    # A Label Studio project shows the predictions of only one model version, so every model uses the same name.
    return {"data": data, "predictions": [{"model_version": "road-aar", "score": hit.sighting.score, "result": result}]}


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
