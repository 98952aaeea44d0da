"""Rendering of synthetic clips into a dataset in TACO's layout."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from road_aar.config.video import TRAINABLE_SPLITS
from road_aar.data.clips import COPIES, MASKS, clip_folder
from road_aar.data.datasets.base import SPLITS, SYNTHETIC_MARKER, Dataset
from road_aar.data.datasets.taco import TacoDataset
from road_aar.data.datasets.taco_files import ids_name, labels_name
from road_aar.data.readers.frames import Size
from road_aar.errors import UserError
from road_aar.runtime import distributed, resources
from road_aar.runtime.progress import progress
from road_aar.simulation.styles import Crossroads, Label, PlainStreets, Towns, random_label
from road_aar.storage.files import PARTIAL, read_record, require_writable, write_bytes, write_json
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.limits import MAX_SIDE

CLIPS = (2400, 600, 100)  # in train, val and test
FRAMES = 18
SIZE = (64, 192)  # height and width in pixels
_HELD_OUT_TOWNS = 4


def synthesise(
    root: Path,
    *,
    splits_folder: Path | None = None,
    clips: tuple[int, int, int] = CLIPS,
    frames: int = FRAMES,
    size: Size = SIZE,
    seed: int = 0,
    streets: bool = False,
    towns: int = 0,
) -> Dataset:
    """Render a synthetic dataset in TACO's layout into `root`, and return it opened.

    The ids and labels come from the split files in `splits_folder`. Without it they are random, and `clips` gives
    the sizes of train, val and test. With `streets`, each clip is a random world, like those that the track model is
    trained on, labelled with the activities that are visible in it. With `towns`, such worlds are rendered with
    textures and weather: the train split in that many towns, and val and test in other towns.

    Repeating the call resumes an interrupted run. A folder that holds anything else is refused.
    """
    if min(clips) < 1 or not 2 <= frames <= 10_000 or min(size) < 16 or max(size) > MAX_SIDE or seed < 0:
        raise UserError(
            f"Synthetic scenes need a clip or more per split, 2 to 10000 frames, sides of 16 to {MAX_SIDE} "
            "pixels, and a seed of 0 or more."
        )
    if (streets or towns) and splits_folder:
        raise UserError(
            "--streets and --towns draw random traffic, so they cannot show the labels of --splits. Give --clips."
        )
    if not 0 <= towns <= clips[0]:
        raise UserError(f"--towns must be from 1 to the number of train clips, {clips[0]}.")
    source = TacoDataset(root, splits_folder) if splits_folder else None
    style = (Towns if towns else PlainStreets if streets else Crossroads)(frames, size, seed)
    tables = {
        split: _labels_from_split_files(source, split, seed)
        if source
        else {
            each: style.label(each)
            for each in (_town_ids(split, count, seed, towns) if towns else _ids(split, count, seed))
        }
        for split, count in zip(SPLITS, clips, strict=True)
    }
    _claim_folder(root, {"frames": frames, "size": list(size), "seed": seed, "labels": fingerprint(tables)})
    todo = [item for table in tables.values() for item in table.items() if not clip_folder(root, item[0]).exists()]
    _render_all(todo, partial(_write_clip, root=root, style=style))
    files: dict[str, object] = {ids_name(split): list(tables[split]) for split in SPLITS}
    files |= {labels_name(split): tables[split] for split in (SPLITS if towns else TRAINABLE_SPLITS)}
    for name, content in files.items():
        if (root / name).exists():
            continue
        if source:
            write_bytes(root / name, source.split_file(name).read_bytes())
        else:
            write_json(root / name, content)
    return TacoDataset(root)


def _claim_folder(root: Path, description: dict[str, object]) -> None:
    """Mark an empty `root` as a synthetic dataset with these settings, or check that its existing marker matches.

    Raise a `UserError` if the folder was rendered with other settings, or holds other data.
    """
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


def _ids(split: str, count: int, seed: int) -> list[str]:
    """Return `count` clip ids for a split, in TACO's form of three path components."""
    return [f"synthetic_{seed}/{split}_{index // 100}/{index % 100}" for index in range(count)]


def _town_ids(split: str, count: int, seed: int, train_towns: int) -> list[str]:
    """Return `count` clip ids for a split, each starting with its town. The clips cycle through the split's towns.

    Val and test each have `_HELD_OUT_TOWNS` towns of their own, which do not depend on the number of train towns.
    """
    first, towns = {
        "val": (0, _HELD_OUT_TOWNS),
        "test": (_HELD_OUT_TOWNS, _HELD_OUT_TOWNS),
        "train": (2 * _HELD_OUT_TOWNS, train_towns),
    }[split]
    return [f"town_{first + index % towns}/synthetic_{seed}_{index // 100}/{index % 100}" for index in range(count)]


def _labels_from_split_files(source: TacoDataset, split: str, seed: int) -> dict[str, Label]:
    """Return the label-file entry of each clip that `source` lists for a split, keyed by clip id.

    The test split has no published labels, so it gets random ones.
    """
    ids = source.ids(split)
    if split not in TRAINABLE_SPLITS:
        return {clip_id: random_label(clip_id, seed) for clip_id in ids}
    labels = source.labels(split, ids)
    rows = zip(ids, labels.activities.astype(int).tolist(), labels.ego.tolist(), strict=True)
    return {clip_id: {"agents": agents, "ego": ego} for clip_id, agents, ego in rows}


def _render_all(todo: list[tuple[str, Label]], write: partial[None]) -> None:
    """Call `write` on each pair of a clip id and its label, with a progress bar. Many clips use a process pool."""
    workers = resources.cores()
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, initializer=distributed.follow_parent)
    try:
        with progress("rendering", len(todo), "clip") as bar:
            for _ in pool.map(write, todo, chunksize=8) if len(todo) > 64 and workers > 1 else map(write, todo):
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)


def _write_clip(item: tuple[str, Label], *, root: Path, style: Crossroads) -> None:
    """Render the clip of a (clip id, label) pair, and save its JPEG frames and PNG masks in its folder under `root`.

    The files go to a temporary folder that is renamed at the end, so an interruption leaves no half-written clip.
    """
    clip_id, label = item
    pictures, first_number, jpeg_options = style.draw(clip_id, label)
    folder = clip_folder(root, clip_id)
    partial_folder = folder.with_name(f".{folder.name}{PARTIAL}")
    shutil.rmtree(partial_folder, ignore_errors=True)
    for part in (COPIES[0], MASKS):
        (partial_folder / part).mkdir(parents=True)
    for number, (frame, mask) in enumerate(pictures, first_number):
        frame.save(f"{partial_folder}/{COPIES[0]}/{number:08d}.jpg", **jpeg_options)
        mask.save(f"{partial_folder}/{MASKS}/{number:08d}.png", compress_level=1)
    partial_folder.rename(folder)
