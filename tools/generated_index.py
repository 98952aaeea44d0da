"""Writing a search index of made-up scores, for tests and benchmarks."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from road_aar.archive.index import Index, IndexSettings, encode_score_columns
from road_aar.archive.writer import PART_ROWS
from road_aar.labels.space import TACO_LABELS

SECONDS = 8.0  # the length of a segment
_AGENTS = json.dumps([{"score": 0.9, "boxes": [[step / 4, 10.5 * step, 200.1, 400.2, 300.3] for step in range(20)]}])


def empty_index(folder: Path, classes: tuple[str, ...] = TACO_LABELS.classes) -> Index:
    """Create an index without rows in `folder`, with a threshold of 0.5 for every class, and return it."""
    index = Index(folder, IndexSettings("generated", SECONDS, "none", dict.fromkeys(classes, 0.5)))
    index.write_settings()
    return index


def write_part(index: Index, number: int, names: list[str], scores: np.ndarray) -> None:
    """Write the index's Parquet part `number`, with `scores`, (inputs, segments, classes), for the inputs `names`.

    A segment's highest-scoring class gets a made-up agent if its score reaches 0.1.
    """
    inputs, segments, _ = scores.shape
    segment, flat = np.tile(np.arange(segments), inputs), scores.reshape(inputs * segments, -1).astype(np.float32)
    row_names = pa.array(names).take(np.repeat(np.arange(inputs), segments))
    agents = pa.array([*(f'{{"{name}": {_AGENTS}}}' for name in index.classes), None])
    start = segment * SECONDS / 2
    columns = dict.fromkeys(("input", "path", "footage", "stamp"), row_names) | {
        "model": pa.repeat(index.settings.scoring, len(flat)),
        "fps": pa.nulls(len(flat)),
        "lost": pa.repeat("[]", len(flat)),
        "segment": segment,
        "start": start,
        "end": start + SECONDS,
        "recorded": np.datetime64("2026-01-01", "ms") + (1000 * start).astype("m8[ms]"),
        "agents": agents.take(np.where(flat.max(1) >= 0.1, flat.argmax(1), len(index.classes))),
    }
    columns |= encode_score_columns(index.classes, flat)
    index.write(index.folder / f"part-{number:06d}.parquet", pa.table(columns, index.schema))


def write_fleet(folder: Path, hours: int, minutes_per_video: int) -> None:
    """Write an index of random scores for `hours` hours of footage, cut into videos of `minutes_per_video`.

    On average, each class has a hit every ten hours, and a weaker score below the threshold every two.
    """
    index, rng = empty_index(folder), np.random.default_rng(0)
    segments, videos = 15 * minutes_per_video - 1, 60 * hours // minutes_per_video
    per_part = PART_ROWS // segments + 1
    for number, first in enumerate(range(0, videos, per_part)):
        names = [f"fleet/car_{n % 97}/day_{n // 970}/{n:08d}.mp4" for n in range(first, min(videos, first + per_part))]
        scores = rng.random((len(names), segments, len(index.classes)), np.float32)
        is_hit, is_weak = scores < 1 / 9000, scores < 1 / 1500
        write_part(index, number, names, np.select([is_hit, is_weak], [1 - 4500 * scores, 700 * scores], scores / 100))
