"""Writing synthetic scenes as a dataset in TACO's layout."""

import multiprocessing
import shutil
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from road_aar.config.video import TRAINABLE_SPLITS
from road_aar.data.clips import COPIES, MASKS, clip_folder
from road_aar.data.datasets.base import SPLITS, SYNTHETIC_MARKER, Dataset
from road_aar.data.datasets.taco import TacoDataset
from road_aar.data.datasets.taco_files import ids_name, labels_name
from road_aar.data.readers.frames import Size
from road_aar.errors import UserError
from road_aar.labels.atomic_activities import ACTIVITIES, CLASSES, EGO_ACTIONS
from road_aar.runtime import distributed, resources
from road_aar.runtime.progress import progress
from road_aar.simulation.render import render
from road_aar.simulation.scene import make_scene
from road_aar.simulation.street_scenes import scene_of, visible_activities
from road_aar.simulation.traffic import Ranges, random_world
from road_aar.simulation.world import World
from road_aar.storage.files import PARTIAL, read_record, require_writable, write_bytes, write_json
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.limits import MAX_SIDE

CLIPS = (2400, 600, 100)
FRAMES = 18
SIZE = (64, 192)
Label = dict[str, Any]  # an entry of a label file


def synthesise(
    root: Path,
    *,
    splits_folder: Path | None = None,
    clips: tuple[int, int, int] = CLIPS,
    frames: int = FRAMES,
    size: Size = SIZE,
    seed: int = 0,
    streets: bool = False,
) -> Dataset:
    """Render the ids and labels of `splits_folder`, or `clips` random ones for train, val and test.

    With `streets`, each clip is a random world, as the track model learns from, and has the labels that show in it.
    The same call goes on after an interruption. A folder that holds anything else is refused.
    """
    if min(clips) < 1 or not 2 <= frames <= 10_000 or min(size) < 16 or max(size) > MAX_SIDE or seed < 0:
        raise UserError(
            f"Synthetic scenes need a clip or more per split, 2 to 10000 frames, sides of 16 to {MAX_SIDE} "
            "pixels, and a seed of 0 or more."
        )
    if streets and splits_folder:
        raise UserError("--streets draws random traffic, so it cannot show the labels of --splits. Give --clips.")
    source = TacoDataset(root, splits_folder) if splits_folder else None
    label = (
        partial(_street_label, frames=frames, size=size, seed=seed) if streets else partial(_random_label, seed=seed)
    )
    tables = {
        split: _listed_labels(source, split, seed)
        if source
        else {each: label(each) for each in _ids(split, count, seed)}
        for split, count in zip(SPLITS, clips, strict=True)
    }
    _claim(root, {"frames": frames, "size": list(size), "seed": seed, "labels": fingerprint(tables)})
    todo = [item for table in tables.values() for item in table.items() if not clip_folder(root, item[0]).exists()]
    _render_all(todo, partial(_write_clip, root=root, frames=frames, size=size, seed=seed, streets=streets))
    files: dict[str, object] = {ids_name(split): list(tables[split]) for split in SPLITS}
    files |= {labels_name(split): tables[split] for split in TRAINABLE_SPLITS}
    for name, content in files.items():
        if (root / name).exists():
            continue
        if source:
            write_bytes(root / name, source.split_file(name).read_bytes())
        else:
            write_json(root / name, content)
    return TacoDataset(root)


def _claim(root: Path, description: dict[str, object]) -> None:
    marker = root / SYNTHETIC_MARKER
    require_writable(root)
    if marker.exists():
        stored = read_record(marker, frames=int)
        if changed := [key for key, value in description.items() if stored.get(key) != value]:
            raise UserError(f"{root} holds scenes with other {' and '.join(changed)}. Choose another --out.")
    elif any(not path.name.startswith(".") for path in root.iterdir()):
        raise UserError(f"{root} is not empty, and synthetic scenes never replace data. Choose another --out.")
    else:
        write_json(marker, description)


def _generator(clip_id: str, seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(clip_id.encode()), zlib.crc32(purpose.encode())])


def _random_label(clip_id: str, seed: int) -> Label:
    """As in TACO, a clip has 2.7 activities on average, and groups are half as common as single agents."""
    rng = _generator(clip_id, seed, "label")
    odds = np.array([1 if activity.agent.endswith("+") else 2 for activity in ACTIVITIES])
    chosen = rng.choice(len(odds), min(11, 1 + rng.poisson(1.7)), replace=False, p=odds / odds.sum())
    return {
        "agents": np.bincount(chosen, minlength=len(odds)).tolist(),
        "ego": int(rng.integers(len(EGO_ACTIONS))),
    }


def _ids(split: str, count: int, seed: int) -> list[str]:
    return [f"synthetic_{seed}/{split}_{index // 100}/{index % 100}" for index in range(count)]


def _world(clip_id: str, frames: int, seed: int) -> World:
    return random_world(_generator(clip_id, seed, "world"), frames, Ranges())


def _street_label(clip_id: str, *, frames: int, size: Size, seed: int) -> Label:
    world = _world(clip_id, frames, seed)
    shown = visible_activities(world, size, _generator(clip_id, seed, "label"))
    return {"agents": [int(name in shown) for name in CLASSES], "ego": world.ego_action}


def _listed_labels(source: TacoDataset, split: str, seed: int) -> dict[str, Label]:
    ids = source.ids(split)
    if split not in TRAINABLE_SPLITS:
        return {clip_id: _random_label(clip_id, seed) for clip_id in ids}
    labels = source.labels(split, ids)
    rows = zip(ids, labels.activities.astype(int).tolist(), labels.ego.tolist(), strict=True)
    return {clip_id: {"agents": agents, "ego": ego} for clip_id, agents, ego in rows}


def _render_all(todo: list[tuple[str, Label]], write: partial[None]) -> None:
    workers = resources.cores()
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, initializer=distributed.follow_parent)
    try:
        with progress("rendering", len(todo), "clip") as bar:
            for _ in pool.map(write, todo, chunksize=8) if len(todo) > 64 and workers > 1 else map(write, todo):
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)


def _write_clip(item: tuple[str, Label], *, root: Path, frames: int, size: Size, seed: int, streets: bool) -> None:
    clip_id, label = item
    rng = _generator(clip_id, seed, "scene")
    activities = [activity for activity, present in zip(ACTIVITIES, label["agents"], strict=True) if present]
    scene = (
        scene_of(_world(clip_id, frames, seed), rng) if streets else make_scene(activities, label["ego"], frames, rng)
    )
    folder = clip_folder(root, clip_id)
    partial_folder = folder.with_name(f".{folder.name}{PARTIAL}")
    shutil.rmtree(partial_folder, ignore_errors=True)
    for part in (COPIES[0], MASKS):
        (partial_folder / part).mkdir(parents=True)
    for number, (frame, mask) in enumerate(render(scene, size), start=int(rng.integers(2000))):
        frame.save(f"{partial_folder}/{COPIES[0]}/{number:08d}.jpg", quality=92, subsampling=0)
        mask.save(f"{partial_folder}/{MASKS}/{number:08d}.png", compress_level=1)
    partial_folder.rename(folder)
