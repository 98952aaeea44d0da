"""Computes COCO's box metrics under the Gen1 dataset's evaluation protocol."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.events.gen1 import (
    CLASSES,
    large_enough,
)
from road_aar.events.samples import Sample

_TOLERANCE = 50_000  # microseconds by which a detection's time may differ from a label's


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
