"""TACO's split lists and label files."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from road_aar.data.datasets.base import Labels
from road_aar.errors import UserError, listing
from road_aar.labels.atomic_activities import CLASSES, EGO_ACTIONS
from road_aar.storage.downloads import download_once
from road_aar.storage.files import read_json

OFFICIAL_URL = (
    "https://raw.githubusercontent.com/HCIS-Lab/Action-slot/297d201b396b7de2b1009936a3ef8cf0b3732f58/datasets"
)
OFFICIAL_SHA256 = {
    "taco_train_data.json": "515bd38b0ec698d4afa3ecf8886bae807cf550d9a9f20ca68ff2b0b9e04e1c4d",
    "taco_train_label.json": "d04c2fbaf2febf5207a4ce0541e177799c77009aa9f9a833186273cb042f8ccb",
    "taco_val_data.json": "c5dfc43dcbe85df93df1645f3f922f957d0eb7955e2a4592bcc8dd8f6d710c94",
    "taco_val_label.json": "b31bdcc4a9ed3adae2fe3622a66df51fd4ecc6e092d5a7a751858a1503eed5b7",
    "taco_test_data.json": "5eeccac3f16e0c758de1b7240f0e018e28b193660ae22ccd9226ca335cdfc18c",
}
_TACO_TOWN = re.compile(r"(ap|runner)_Town\w+|(non-)?interactive")
_ID_PART = re.compile(r"(?!\.\.?$)[^/\\:\x00-\x1f]+")


def ids_name(split: str) -> str:
    return f"taco_{split}_data.json"


def labels_name(split: str) -> str:
    return f"taco_{split}_label.json"


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def is_taco_download(root: Path) -> bool:
    """Whether `root` has TACO's towns, and no split file that the official ones would contradict."""
    own = [name for name, known in OFFICIAL_SHA256.items() if (root / name).exists() and sha256(root / name) != known]
    return not own and any(_TACO_TOWN.fullmatch(path.name) for path in root.iterdir())


def official_file(name: str, root: Path) -> Path:
    """One of the five official files. It is kept in the user's cache, since datasets are often read-only."""
    advice = (
        f"TACO's download lacks its split files. Copy {', '.join(OFFICIAL_SHA256)} from that address "
        f"into {root}, or into a folder that you pass as --splits."
    )
    path = user_cache_path("road-aar") / "splits" / name
    if path.is_file() and sha256(path) != OFFICIAL_SHA256[name]:
        path.unlink()
    return download_once(f"{OFFICIAL_URL}/{name}", path, advice=advice, sha256=OFFICIAL_SHA256[name])


def read_ids(path: Path) -> list[str]:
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


def read_labels(path: Path, ids: Sequence[str]) -> Labels:
    """The labels of `ids`, in that order."""
    table = read_json(path)
    if not isinstance(table, dict):
        raise UserError(f'{path} must map each clip id to {{"agents": [...], "ego": ...}}.')
    if unlabelled := [clip_id for clip_id in ids if clip_id not in table]:
        raise UserError(f"{path} has no label for {listing(unlabelled)}. Add them, or take them off the id list.")
    for clip_id in ids:
        entry = table[clip_id] if isinstance(table[clip_id], dict) else {}
        agents = entry.get("agents")
        if not isinstance(agents, list) or not len(agents) == agents.count(0) + agents.count(1) == len(CLASSES):
            raise UserError(f'{path}: "agents" of {clip_id} must be a list of {len(CLASSES)} zeros and ones.')
        if entry.get("ego") not in range(len(EGO_ACTIONS)):
            raise UserError(f'{path}: "ego" of {clip_id} must be 0, 1, 2 or 3.')
    return Labels(
        np.array([table[clip_id]["agents"] for clip_id in ids], dtype=bool).reshape(-1, len(CLASSES)),
        np.array([table[clip_id]["ego"] for clip_id in ids], dtype=np.int64),
    )
