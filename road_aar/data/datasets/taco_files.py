"""Reading and validating TACO's JSON files: the id list and the labels of each split."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.data.datasets.base import Labels
from road_aar.errors import UserError, listing
from road_aar.labels.space import TACO_LABELS
from road_aar.storage.files import read_json

_ID_PART = re.compile(r"(?!\.\.?$)[^/\\:\x00-\x1f]+")


def ids_name(split: str) -> str:
    """Return the name of the file that lists the split's clip ids."""
    return f"taco_{split}_data.json"


def labels_name(split: str) -> str:
    """Return the name of the split's label file."""
    return f"taco_{split}_label.json"


def read_ids(path: Path) -> list[str]:
    """Return the clip ids in a split's id list, after checking that each is a unique `town/scenario/variant`."""
    ids = read_json(path)
    if not isinstance(ids, list) or not ids:
        raise UserError(f"{path} must hold a list of one or more clip ids.")
    for clip_id in ids:
        parts = clip_id.split("/") if isinstance(clip_id, str) else []
        if len(parts) != 3 or not all(_ID_PART.fullmatch(part) for part in parts):
            raise UserError(f"{path}: {clip_id!r} is not a clip id of the form town/scenario/variant.")
    if repeated := [clip_id for clip_id, count in Counter(ids).items() if count > 1]:
        raise UserError(f"{path} lists these clips more than once: {listing(repeated)}.")
    return ids


def read_label_table(path: Path) -> dict[str, Any]:
    """Return a label file's raw map from clip id to `{"agents": [...], "ego": ...}`. Entries are not validated."""
    table = read_json(path)
    if not isinstance(table, dict):
        raise UserError(f'{path} must map each clip id to {{"agents": [...], "ego": ...}}.')
    return table


def read_labels(path: Path, ids: Sequence[str]) -> Labels:
    """Read a label file, and return the validated labels of `ids`, in that order."""
    table = read_label_table(path)
    if unlabelled := [clip_id for clip_id in ids if clip_id not in table]:
        raise UserError(f"{path} has no label for {listing(unlabelled)}. Add them, or take them off the id list.")
    class_count = len(TACO_LABELS.classes)
    for clip_id in ids:
        entry = table[clip_id] if isinstance(table[clip_id], dict) else {}
        agents = entry.get("agents")
        if not isinstance(agents, list) or not len(agents) == agents.count(0) + agents.count(1) == class_count:
            raise UserError(f'{path}: "agents" of {clip_id} must be a list of {class_count} zeros and ones.')
        if entry.get("ego") not in range(len(TACO_LABELS.ego_classes)):
            raise UserError(f'{path}: "ego" of {clip_id} must be 0, 1, 2 or 3.')
    return Labels(
        np.array([table[clip_id]["agents"] for clip_id in ids], dtype=bool).reshape(-1, class_count),
        np.array([table[clip_id]["ego"] for clip_id in ids], dtype=np.int64),
    )
