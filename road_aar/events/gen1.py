"""The Gen1 automotive dataset: its samples, and its evaluation protocol."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.errors import UserError
from road_aar.events.readers import Dat, damaged
from road_aar.events.samples import Sample, folders_under, inside

CLASSES = ("car", "pedestrian")
LAYOUT = "train/NAME_td.dat, beside NAME_bbox.npy"
_SENSOR = (240, 304)
_SKIP, _TOLERANCE = 500_000, 50_000  # microseconds
_DIAGONAL, _SIDE = 30, 10  # as in the paper and RVT; Prophesee's toolbox has Gen4's 20 by mistake


def large_enough(boxes: np.ndarray) -> np.ndarray:
    sides = boxes[:, 2:4] - boxes[:, :2]
    return (np.hypot(*sides.T) >= _DIAGONAL) & (sides.min(1) >= _SIDE)


def list_samples(root: Path, split: str, window: int) -> list[Sample]:
    """The `window` microseconds before each time that has a box."""
    samples = []
    # The download comes in several archives, each with a folder of the split's name.
    for folder in (each for each in folders_under(root, 3) if each.name.lower() == split):
        if orphans := [
            each for each in inside(folder, "_bbox.npy") if not each.with_name(f"{each.name[:-9]}_td.dat").exists()
        ]:
            raise UserError(f"{orphans[0]} has no recording beside it. Restore that, or remove this file.")
        for path in inside(folder, "_td.dat"):
            times, boxes = _read_boxes(path.with_name(f"{path.name[:-7]}_bbox.npy"))
            kept, sensor = (times > _SKIP) & large_enough(boxes), Dat(path).size or _SENSOR
            # Detections and augmented boxes end at the frame's edge, so the labels must too.
            boxes[:, :4] = boxes[:, :4].clip(0, np.tile(sensor[::-1], 2))
            visible = kept & large_enough(boxes)
            samples += [
                Sample(f"{path.name}@{t}", path, sensor, span=(t - window, t), boxes=boxes[visible & (times == t)])
                for t in np.unique(times[kept]).tolist()
            ]
    return samples


def _read_boxes(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        table = np.load(path, mmap_mode="r", allow_pickle=False)
        times = np.array(table["t" if "t" in table.dtype.names else "ts"], np.int64)
        x, y, width, height, kind = (np.array(table[name], np.float64) for name in ("x", "y", "w", "h", "class_id"))
    except (OSError, ValueError, TypeError, EOFError, AttributeError) as error:
        raise damaged(path, error) from error
    boxes = np.stack([x, y, x + width, y + height, kind], 1)
    if not (np.isfinite(boxes).all() and np.isin(kind, range(len(CLASSES))).all()):
        raise damaged(path, "a box is not finite, or is of a class other than 0 and 1")
    return times, boxes


def box_metrics(samples: Sequence[Sample], truths: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> dict[str, Any]:
    """COCO's AP. Boxes are on the sensor: (n, 5) as a sample's, and for those found, a score as well.

    Each sample is an image. Its detections are all those of its recording within 50 ms.
    """
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    recordings: dict[Path, dict[int, np.ndarray]] = {}
    moments = [sample.span[1] if sample.span else 0 for sample in samples]
    for sample, moment, boxes in zip(samples, moments, found, strict=True):
        recordings.setdefault(sample.path, {})[moment] = boxes
    near = [
        np.concatenate([boxes for t, boxes in recordings[sample.path].items() if abs(t - moment) <= _TOLERANCE])
        for sample, moment in zip(samples, moments, strict=True)
    ]

    def collection(images: Sequence[np.ndarray]) -> Any:
        rows = [(image, *box) for image, boxes in enumerate(images) for box in boxes[large_enough(boxes)].tolist()]
        annotations = [
            {"id": number, "image_id": image, "category_id": int(kind), "iscrowd": 0, "score": sum(score)}
            | {"bbox": [left, top, right - left, bottom - top], "area": (right - left) * (bottom - top)}
            for number, (image, left, top, right, bottom, kind, *score) in enumerate(rows, start=1)
        ]
        coco = COCO()
        coco.dataset = {"annotations": annotations, "images": [{"id": n} for n in range(len(images))]}
        coco.dataset["categories"] = [{"id": kind} for kind in range(len(CLASSES))]
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        judge = COCOeval(collection(truths), collection(near), "bbox")
        judge.params.areaRng, judge.params.areaRngLbl = judge.params.areaRng[:1], ["all"]
        judge.evaluate()
        judge.accumulate()
    precision = judge.eval["precision"][..., 0, -1]  # (overlaps, recalls, classes), -1 for a class with no box

    def mean(values: np.ndarray) -> float | None:
        return float(values[values >= 0].mean()) if (values >= 0).any() else None

    by_class = {f"AP_{name}": mean(precision[..., kind]) for kind, name in enumerate(CLASSES)}
    return {"mAP": mean(precision), "AP50": mean(precision[0]), "AP75": mean(precision[5]), **by_class}
