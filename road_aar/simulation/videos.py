"""Conversion of a synthetic dataset to the form of a user's own data: video files and a CSV of labels."""

import csv
import io
from itertools import compress
from pathlib import Path

import numpy as np
from PIL import Image

from road_aar.data.datasets.base import SPLITS, Dataset
from road_aar.data.video_writer import write_video
from road_aar.labels.atomic_activities import CLASSES
from road_aar.runtime.progress import progress
from road_aar.storage.files import write_bytes


def write_videos(dataset: Dataset) -> Path:
    """Encode each clip as an MP4 under `videos/` in the dataset's root, write `clips.csv`, and return that file's path.

    Files that exist already are left as they are.
    """
    rows = [["path", "split", "activities"]]
    with progress("encoding", sum(len(dataset.ids(split)) for split in SPLITS), "video") as bar:
        for split in SPLITS:
            ids = dataset.ids(split)
            truth = (
                dataset.labels(split, ids).activities if dataset.has_labels(split) else np.zeros((len(ids), 0), bool)
            )
            for number, (clip, labels) in enumerate(zip(dataset.clips(split), truth, strict=True)):
                source, name = clip.copies[0], f"videos/{split}/{number:04d}.mp4"
                if not (dataset.root / name).exists():
                    frames = source.stream(range(len(source)), source.size)
                    write_video(map(Image.fromarray, frames), dataset.root / name, source.fps)
                rows.append([name, split, " ".join(compress(CLASSES, labels))])
                bar.update()
    text, path = io.StringIO(), dataset.root / "clips.csv"
    csv.writer(text).writerows(rows)
    if not path.exists():  # The user may have edited an existing file.
        write_bytes(path, text.getvalue().encode())
    return path
