"""Exports hits as Label Studio tasks. See docs/search.md."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from road_aar.archive.cutting import Cutter, for_each_hit
from road_aar.archive.hits import Hit
from road_aar.archive.index import Index
from road_aar.errors import UserError
from road_aar.labels.names import atomic_name, in_words
from road_aar.labels.space import TACO_LABELS
from road_aar.report.templates import write_from_template
from road_aar.storage import outputs
from road_aar.storage.files import write_json

TASKS_FILE, INTERFACE_FILE, VIDEOS = "tasks.json", "interface.xml", "videos"
_CHOICES = {"from_name": "activities", "to_name": "video", "type": "choices"}  # These must match labelling.xml.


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
