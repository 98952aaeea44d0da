"""The HTML report: one self-contained page about runs and scores. This module does not import torch."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from road_aar.data.clips import Clip
from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError
from road_aar.labels.space import LabelSpace
from road_aar.report.crossroads import Colour, draw_crossroads
from road_aar.report.curves import draw_curves
from road_aar.report.sheet import encoded
from road_aar.report.templates import data_url, write_from_template
from road_aar.scoring.evaluation import beside_published, compare_scores
from road_aar.scoring.metrics import caveats, truth_and_scores
from road_aar.scoring.mistakes import confusions, worst_clips
from road_aar.scoring.scores import Scores, read_scores
from road_aar.scoring.thresholds import DEFAULT_THRESHOLD, choose_thresholds
from road_aar.storage.files import read_record
from road_aar.storage.run_folder import RunFolder

_WORST_CLIP_COUNT, _CONFUSION_COUNT, _THUMBNAIL_SIZE = 8, 12, (128, 384)


def write_report(paths: Sequence[Path], dataset: Dataset | None, split: str, out: Path) -> None:
    """Write an HTML report with training curves, metrics on `split` and mistakes to `out`.

    `paths` are scores files, run folders, or output folders of the `run` command. Scores need `dataset` for their
    labels. All scores are compared, but only the first get the per-class APs and the analysis of mistakes.
    """
    histories: dict[str, list[dict[str, Any]]] = {}
    levels: list[dict[str, Any]] = []
    files = []
    thresholds: dict[str, float] = {}
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        found = {
            run.name if run.name not in histories else str(run): RunFolder(run).history()
            for run in (path, *sorted(path.glob("*")), *sorted(path.glob("runs/*")))
            if run.is_dir()
        }
        # An output folder of `run` has scores but no histories if all its members were already saved models.
        if not any(found.values()) and not (dataset and (path / "metrics.json").is_file()):
            raise UserError(f"{path} holds no run that has trained an epoch.")
        histories |= {name: history for name, history in found.items() if history}
        if dataset and (path / "metrics.json").is_file():
            files.append(path / "scores" / f"{split}.npz")
            record = read_record(path / "metrics.json", levels=list, thresholds=dict)
            if len(files) == 1:
                thresholds = record["thresholds"]
            levels = levels or record["levels"]
    curves = data_url(draw_curves(histories), "png") if histories else None
    content: dict[str, Any] = {"levels": levels, "curves": curves}
    if files:
        if not dataset:
            raise UserError("Scores need their labels. Give --data.")
        scores = [read_scores(path) for path in files]
        results = compare_scores(scores, dataset, split)
        notes = [f"{each['file']}: {line}" if len(results) > 1 else line for each in results for line in caveats(each)]
        content |= {"results": results, "caveats": notes, "agents": _agent_panels(results[0], dataset.label_space)}
        content["published"] = beside_published(results, dataset, split)
        content["custom"] = _ap_rows(dataset.label_space.custom_classes, results[0])
        content |= _mistakes(scores[0], list(results[0]["AP"]), dataset, split, thresholds)
    write_from_template(__package__, "page.html", out, **content)


def _ap_color(average_precision: float) -> Colour:
    """Return the RGB colour for an AP, on a scale from red (0) through yellow to blue (1)."""
    red, green, blue, _ = colormaps["RdYlBu"](0.08 + 0.77 * average_precision, bytes=True)
    return int(red), int(green), int(blue)


def _ap_rows(classes: Sequence[str], result: dict[str, Any]) -> list[tuple[str, float, Colour]]:
    """Return (class name, AP, colour) for each of `classes` that has an AP in `result`."""
    return [(name, value, _ap_color(value)) for name in classes if (value := result["AP"].get(name)) is not None]


def _agent_panels(result: dict[str, Any], label_space: LabelSpace) -> list[dict[str, Any]]:
    """Return the template's data for each type of agent: its name, its mAP, and its routes' APs as a list and a map.

    Types of agent without any AP are left out.
    """
    agents = []
    for agent, classes in label_space.classes_by_agent().items():
        if routes := _ap_rows(classes, result):
            picture = draw_crossroads([(name, colour) for name, _, colour in routes], 420)
            address = data_url(encoded(picture, "PNG"), "png")
            agents.append({"name": agent, "mAP": result[f"mAP@{agent}"], "map": address, "routes": routes})
    return agents


def _mistakes(
    scores: Scores, classes: list[str], dataset: Dataset, split: str, stored_thresholds: dict[str, float]
) -> dict[str, Any]:
    """Return the template's data about mistakes: the common confusions, the worst clips and the number of misses.

    The thresholds are chosen on the split's own clips, except on the test split. There, `stored_thresholds` from the
    ensemble apply, and the default for a class that has none.
    """
    ids = dataset.labelled_ids(split)
    truth, values = truth_and_scores(scores, classes, dataset, split)
    if split == "test":
        claimed = values >= [stored_thresholds.get(name, DEFAULT_THRESHOLD) for name in classes]
    else:
        claimed = values >= choose_thresholds(truth, values)
    pairs, kinds = confusions(truth, claimed, classes), Counter[str]()
    for confusion, count in pairs.items():
        kinds[confusion.kind] += count
    worst = []
    for row in worst_clips(truth, values, claimed, _WORST_CLIP_COUNT):
        scored = list(zip(classes, values[row].tolist(), strict=True))
        groups = {
            "missed": truth[row] & ~claimed[row],
            "wrongly claimed": claimed[row] & ~truth[row],
            "found": truth[row] & claimed[row],
        }
        lists = {title: list(compress(scored, chosen)) for title, chosen in groups.items() if chosen.any()}
        worst.append({"id": ids[row], "picture": _filmstrip(dataset.clip(ids[row])), "lists": lists})
    return {
        "threshold": "threshold from val, or else 0.5" if split == "test" else "threshold, chosen on these clips",
        "kinds": kinds.most_common(),
        "pairs": pairs.most_common(_CONFUSION_COUNT),
        "worst": worst,
        "missed": int((truth & ~claimed).sum()),
    }


def _filmstrip(clip: Clip) -> str | None:
    """Return four of the clip's frames side by side as a JPEG data URL, or None if the clip has no frames."""
    if not clip.copies:
        return None
    source = clip.source(_THUMBNAIL_SIZE)
    frames = source.read((np.array([0.2, 0.4, 0.6, 0.8]) * len(source)).astype(int), _THUMBNAIL_SIZE)
    return data_url(encoded(Image.fromarray(np.hstack(list(frames))), "JPEG"), "jpeg")
