"""Lists the samples of the Gen1 automotive dataset, with their boxes."""

from pathlib import Path

import numpy as np

from road_aar.errors import UserError
from road_aar.events.readers import Dat, damaged_error
from road_aar.events.samples import Sample, folders_under, sorted_entries

CLASSES = ("car", "pedestrian")
LAYOUT = "train/NAME_td.dat, beside NAME_bbox.npy"
_SENSOR = (240, 304)  # height and width, for a file whose header does not state them
_SKIP = 500_000  # microseconds at the start of a recording whose labels are ignored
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
