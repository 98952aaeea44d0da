"""The Gen1 automotive dataset: its samples, and its evaluation protocol."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.errors import UserError
from road_aar.events.readers import Dat, damaged_error
from road_aar.events.samples import Sample, folders_under, sorted_entries

CLASSES = ("car", "pedestrian")
LAYOUT = "train/NAME_td.dat, beside NAME_bbox.npy"
_SENSOR = (240, 304)  # height and width, for a file whose header does not state them
_SKIP = 500_000  # microseconds at the start of a recording whose labels are ignored
_TOLERANCE = 50_000  # microseconds by which a detection's time may differ from a label's
# The smallest box in pixels, as in the paper and RVT. Prophesee's toolbox uses Gen4's side of 20 by mistake.
_MIN_DIAGONAL, _MIN_SIDE = 30, 10


def large_enough(boxes: np.ndarray) -> np.ndarray:
    """Return a mask, (n,), of the boxes that reach the protocol's minimum diagonal and side length.

    Each row of `boxes` starts with left, top, right and bottom, in sensor pixels.
    """
    sides = boxes[:, 2:4] - boxes[:, :2]
    return (np.hypot(*sides.T) >= _MIN_DIAGONAL) & (sides.min(1) >= _MIN_SIDE)


def list_samples(root: Path, split: str, window: int) -> list[Sample]:
    """List a split's samples: one for each labelled timestamp, covering the `window` microseconds before it.

    As the protocol requires, small boxes and the first 0.5 s of each recording are ignored. Boxes are clipped to the
    sensor.
    """
    samples = []
    # The download comes in several archives, each with a folder of the split's name.
    for folder in (each for each in folders_under(root, 3) if each.name.lower() == split):
        if orphans := [
            each
            for each in sorted_entries(folder, "_bbox.npy")
            if not each.with_name(f"{each.name[:-9]}_td.dat").exists()
        ]:
            raise UserError(f"{orphans[0]} has no recording beside it. Restore that, or remove this file.")
        for path in sorted_entries(folder, "_td.dat"):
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
    """Read a `_bbox.npy` file, and return its timestamps in microseconds, (n,), and its boxes, (n, 5).

    A box is left, top, right and bottom in sensor pixels, and the class.
    """
    try:
        table = np.load(path, mmap_mode="r", allow_pickle=False)
        times = np.array(table["t" if "t" in table.dtype.names else "ts"], np.int64)
        x, y, width, height, kind = (np.array(table[name], np.float64) for name in ("x", "y", "w", "h", "class_id"))
    except (OSError, ValueError, TypeError, EOFError, AttributeError) as error:
        raise damaged_error(path, error) from error
    boxes = np.stack([x, y, x + width, y + height, kind], 1)
    if not (np.isfinite(boxes).all() and np.isin(kind, range(len(CLASSES))).all()):
        raise damaged_error(path, "a box is not finite, or is of a class other than 0 and 1")
    return times, boxes


def box_metrics(
    samples: Sequence[Sample], truths: Sequence[np.ndarray], detections: Sequence[np.ndarray]
) -> dict[str, Any]:
    """Return COCO's mAP, AP50, AP75 and AP per class under the Gen1 protocol. An AP with no true box is None.

    Each sample has an array in `truths`, (n, 5): left, top, right and bottom in sensor pixels, and the class. Its
    array in `detections`, (n, 6), adds the score. Each sample counts as one COCO image, and is matched with all
    detections of its recording within 50 ms.
    """
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    recordings: dict[Path, dict[int, np.ndarray]] = {}
    end_times = [sample.span[1] if sample.span else 0 for sample in samples]
    for sample, end_time, boxes in zip(samples, end_times, detections, strict=True):
        recordings.setdefault(sample.path, {})[end_time] = boxes
    nearby = [
        np.concatenate([boxes for t, boxes in recordings[sample.path].items() if abs(t - end_time) <= _TOLERANCE])
        for sample, end_time in zip(samples, end_times, strict=True)
    ]

    def as_coco(images: Sequence[np.ndarray]) -> Any:
        """Build a COCO dataset from one array of boxes per image, leaving out the boxes that are too small."""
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
        evaluator = COCOeval(as_coco(truths), as_coco(nearby), "bbox")
        evaluator.params.areaRng, evaluator.params.areaRngLbl = evaluator.params.areaRng[:1], ["all"]
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"][
        ..., 0, -1
    ]  # (IoU thresholds, recalls, classes); -1 if a class has no true box

    def valid_mean(values: np.ndarray) -> float | None:
        """Return the mean of the entries that are not COCO's placeholder of -1, or None if there are none."""
        return float(values[values >= 0].mean()) if (values >= 0).any() else None

    by_class = {f"AP_{name}": valid_mean(precision[..., kind]) for kind, name in enumerate(CLASSES)}
    return {
        "mAP": valid_mean(precision),
        "AP50": valid_mean(precision[0]),
        "AP75": valid_mean(precision[5]),
        **by_class,
    }
