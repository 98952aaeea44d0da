"""From what was recognised in one input to its rows of the index, and back to its agents."""

import json
import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from road_aar.archive.index import Index, score_columns
from road_aar.data.clips import Clip
from road_aar.inference.recognition import Agent, Box, Recognition, SegmentAgents
from road_aar.storage.fingerprints import file_fingerprint, fingerprint


@dataclass(frozen=True)
class Input:
    """A video or a folder of frames, as it is on the disk now."""

    name: str  # as `recognize` would print it
    path: str  # absolute, with links followed
    fps: float | None  # of a folder
    stamp: str  # changes whenever the name or a file does

    @classmethod
    def of(cls, clip: Clip) -> Input:
        is_folder = clip.path.is_dir()
        files = [each for copy in clip.stored_copies for each in copy.image_paths] if is_folder else [str(clip.path)]
        states = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in map(os.stat, files)]
        name, fps = str(clip.path), clip.fps if is_folder else None
        return cls(name, os.path.realpath(name), fps, fingerprint(name, fps, states))


def footage_fingerprint(clip: Clip) -> str:
    """Of the content. A video is not opened for it."""
    return file_fingerprint(clip.path) if clip.path.is_file() else clip.stored_copies[0].fingerprint


def clip_at(path: str, fps: float | None) -> Clip:
    return Clip(path, Path(path), fps) if fps else Clip(path, Path(path))


def rows_of(index: Index, source: Input, clip: Clip, footage: str, result: Recognition) -> pa.Table:
    count, (starts, ends) = len(result.segments), np.array(result.segments, float).T
    recorded = clip.stored_copies[0].recorded
    shared = {"footage": footage, "model": index.settings.scoring, "fps": source.fps, "lost": json.dumps(result.lost)}
    columns = {name: [value] * count for name, value in (shared | _identity(source)).items()} | {
        "segment": np.arange(count),
        "start": starts,
        "end": ends,
        "recorded": [recorded and recorded + timedelta(seconds=each) for each in starts],
        "agents": list(map(_agents_as_json, result.segment_agents)) or [None] * count,
    }
    return pa.table(columns | score_columns(result.classes, result.timeline), index.schema)


def as_rows_of(source: Input, rows: pa.Table) -> pa.Table:
    """The rows of another input that has the same content."""
    for name, value in _identity(source).items():
        rows = rows.set_column(rows.schema.get_field_index(name), name, pa.repeat(value, len(rows)))
    return rows


def agents_from(text: str) -> SegmentAgents:
    """From a cell of the column `agents`."""
    return {
        activity: [Agent(each["score"], [Box(*row) for row in each["boxes"]]) for each in agents]
        for activity, agents in json.loads(text).items()
    }


def _agents_as_json(by_class: SegmentAgents) -> str | None:
    listed = {activity: [agent._asdict() for agent in agents] for activity, agents in by_class.items()}
    return json.dumps(listed, separators=(",", ":")) if listed else None


def _identity(source: Input) -> dict[str, str]:
    return {"input": source.name, "path": source.path, "stamp": source.stamp}
