"""Converting one input's recognition result into rows of the index, and reading the agents back from them."""

import json
import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from road_aar.archive.index import Index, encode_score_columns
from road_aar.data.clips import Clip
from road_aar.inference.recognition import Agent, Box, Recognition, SegmentAgents
from road_aar.storage.fingerprints import file_fingerprint, fingerprint


@dataclass(frozen=True)
class Input:
    """A video or a folder of frames to scan, with a stamp of its current state on the disk."""

    name: str  # as `recognize` would print it
    path: str  # absolute, with symbolic links resolved
    fps: float | None  # the frame rate of a folder of frames, and None for a video
    stamp: str  # a fingerprint of the name, the frame rate, and the files' sizes and times

    @classmethod
    def of(cls, clip: Clip) -> Input:
        """Return the `Input` for a clip, with a stamp computed from the sizes and times of its files."""
        is_folder = clip.path.is_dir()
        files = [each for copy in clip.stored_copies for each in copy.image_paths] if is_folder else [str(clip.path)]
        states = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in map(os.stat, files)]
        name, fps = str(clip.path), clip.fps if is_folder else None
        return cls(name, os.path.realpath(name), fps, fingerprint(name, fps, states))


def footage_fingerprint(clip: Clip) -> str:
    """Return a fingerprint of the content of a video or a folder of frames. A video is not decoded for it."""
    return file_fingerprint(clip.path) if clip.path.is_file() else clip.stored_copies[0].fingerprint


def clip_at(path: str, fps: float | None) -> Clip:
    """Return a `Clip` for the footage at `path`. `fps` is the rate of a folder of frames, and None for a video."""
    return Clip(path, Path(path), fps) if fps else Clip(path, Path(path))


def recognition_to_rows(index: Index, source: Input, clip: Clip, footage: str, result: Recognition) -> pa.Table:
    """Return the index rows for one input's result, one for each segment. `footage` is its content fingerprint."""
    count, (starts, ends) = len(result.segments), np.array(result.segments, float).T
    recorded = clip.stored_copies[0].recorded
    shared = {"footage": footage, "model": index.settings.scoring, "fps": source.fps, "lost": json.dumps(result.lost)}
    columns = {name: [value] * count for name, value in (shared | _identity_columns(source)).items()} | {
        "segment": np.arange(count),
        "start": starts,
        "end": ends,
        "recorded": [recorded + timedelta(seconds=each) if recorded else None for each in starts],
        "agents": list(map(_agents_as_json, result.segment_agents)) or [None] * count,
    }
    return pa.table(columns | encode_score_columns(result.classes, result.timeline), index.schema)


def rows_reassigned_to(source: Input, rows: pa.Table) -> pa.Table:
    """Return `rows` with their name, path and stamp replaced by those of `source`.

    This reuses the scores of another input that has the same content.
    """
    for name, value in _identity_columns(source).items():
        rows = rows.set_column(rows.schema.get_field_index(name), name, pa.repeat(value, len(rows)))
    return rows


def agents_from_json(text: str) -> SegmentAgents:
    """Parse one cell of the `agents` column into a segment's agents, keyed by activity."""
    return {
        activity: [Agent(each["score"], [Box(*row) for row in each["boxes"]]) for each in agents]
        for activity, agents in json.loads(text).items()
    }


def _agents_as_json(by_class: SegmentAgents) -> str | None:
    """Serialize one segment's agents as JSON for the `agents` column, or return None if there are none."""
    listed = {activity: [agent._asdict() for agent in agents] for activity, agents in by_class.items()}
    return json.dumps(listed, separators=(",", ":")) if listed else None


def _identity_columns(source: Input) -> dict[str, str]:
    """Return the values of the columns that identify an input on the disk: `input`, `path` and `stamp`."""
    return {"input": source.name, "path": source.path, "stamp": source.stamp}
