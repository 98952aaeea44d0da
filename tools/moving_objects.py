"""Write synthetic event-camera recordings in Gen1's format: `python -m tools.moving_objects ROOT`.

Wide objects are cars and tall ones are pedestrians. Each causes events along its outline as it drifts, on top of
random noise.
"""

import sys
from pathlib import Path

import numpy as np

SENSOR = np.array([304, 240])
BOX = np.dtype(
    [("ts", "<u8"), *((name, "<f4") for name in "xywh"), ("class_id", "u1"), ("confidence", "<f4"), ("track_id", "<u4")]
)
# These are the microseconds between label times, and the microseconds of events before each of them.
_STEP, _WINDOW = 250_000, 125_000


def write_dat(path: Path, t: np.ndarray, x: np.ndarray, y: np.ndarray, p: np.ndarray) -> None:
    """Write events, given as times, coordinates and polarities, to a Prophesee .dat file in order of time."""
    header = b"% Data file containing CD events.\n% Version 2\n% Height 240\n% Width 304\n\x00\x08"
    path.write_bytes(header + np.stack([t, x | y << 14 | p << 28], 1)[np.argsort(t)].astype("<u4").tobytes())


def write_recording(stem: Path, labels: int, rng: np.random.Generator) -> None:
    """Write one recording's events to `<stem>_td.dat` and its boxes to `<stem>_bbox.npy`.

    `labels` is the number of labelled times, each of which has one to three objects.
    """
    events, boxes = [], []
    for end in 750_000 + _STEP * np.arange(labels):
        events.append(np.column_stack([rng.integers(end - _WINDOW, end, 3000), rng.random((3000, 3)) * (*SENSOR, 2)]))
        for kind in rng.integers(2, size=rng.integers(1, 4)):
            size = rng.uniform(45, 100) * np.array([(1, 0.6), (0.4, 1)][kind])
            corner, velocity = rng.random(2) * (SENSOR - size), rng.uniform(-12, 12, 2)
            boxes.append((end, *corner, *size, kind, 1, len(boxes)))
            age, place = rng.random(4000), rng.random((4000, 2))
            axis, side = rng.integers(2, size=(2, 4000))
            place[np.arange(4000), axis] = side
            points = corner + place * size - age[:, None] * velocity
            on_sensor = ((points >= 0) & (points < SENSOR)).all(1)
            events.append(np.column_stack([end - age * _WINDOW, points, (velocity[axis] > 0) == side])[on_sensor])
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_dat(Path(f"{stem}_td.dat"), *np.concatenate(events).astype(np.int64).T)
    np.save(f"{stem}_bbox.npy", np.array(boxes, BOX))


def write_dataset(root: Path, recordings: tuple[int, int, int] = (20, 2, 5), labels: int = 20) -> Path:
    """Write a synthetic Gen1 dataset under `root`, and return `root`.

    `recordings` gives the number of recordings in train, val and test, and `labels` the labelled times in each.
    """
    rng = np.random.default_rng(0)
    for split, count in zip(("train", "val", "test"), recordings, strict=True):
        for number in range(count):
            write_recording(root / split / f"synthetic_{split}_{number}", labels, rng)
    return root


if __name__ == "__main__":
    print(f"Wrote synthetic recordings to {write_dataset(Path(sys.argv[1]))}")
