"""Auditing a dataset: missing and damaged clips, frame counts, and positives per class."""

import os
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from statistics import median_low

from platformdirs import user_cache_path

from road_aar.data.clips import Clip, on_disk
from road_aar.data.datasets.base import Dataset
from road_aar.data.readers.frames import opened
from road_aar.errors import UserError, listing
from road_aar.runtime import resources
from road_aar.runtime.progress import progress
from road_aar.storage.files import write_bytes
from road_aar.storage.fingerprints import fingerprint

# How a whole JPEG and a whole PNG begin and end.
_ENDS = {b"\xff\xd8\xff": b"\xff\xd9", b"\x89PN": b"IEND\xaeB`\x82"}
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)


@dataclass
class SplitAudit:
    clips: int
    missing: list[str]
    why_missing: list[str]  # a sentence for each missing clip
    damaged: list[str]  # one message for each file or clip
    frames: dict[str, int]  # min, median and max per clip
    sizes: dict[str, int]  # the number of clips stored at each size
    without_masks: int
    positives: dict[str, int] | None


def audit(dataset: Dataset, split: str, *, decode: bool = False) -> SplitAudit:
    """Unless `decode` is set, only files that do not begin and end like a whole image are decoded."""
    clips = dataset.listed(split)
    positives = None
    if split != "test" or dataset.has_labels(split):
        classes = dataset.label_space.classes
        counts = dataset.labels(split, dataset.labelled_ids(split)).of(classes).sum(0)
        positives = dict(zip(classes, counts.tolist(), strict=True))
    found = _on_each(partial(_faults, decode=decode), clips, split, decode=decode)
    damaged = [fault for faults in found for fault in faults]
    sound = [clip for clip, faults in zip(clips, found, strict=True) if not faults]
    present = [clip for clip in sound if clip.copies]
    lengths = [max(map(len, clip.copies)) for clip in present] or [0]
    return SplitAudit(
        clips=len(clips),
        missing=[clip.id for clip in sound if not clip.copies],
        why_missing=[f"{clip.id} {clip.why_missing}" for clip in sound if not clip.copies],
        damaged=damaged,
        frames={"min": min(lengths), "median": median_low(lengths), "max": max(lengths)},
        sizes=dict(Counter("{}x{}".format(*copy.size) for clip in present for copy in clip.copies)),
        without_masks=sum(not clip.masks for clip in present),
        positives=positives,
    )


def damaged_files(dataset: Dataset, split: str) -> list[str]:
    """What `audit` gives as damaged. Clips that were sound before, and whose files have not changed, are not read."""
    record = user_cache_path("road-aar") / "audits" / fingerprint(str(dataset.root.resolve()), split)
    try:
        known = set(record.read_text().split())
    except OSError, ValueError:
        known = set()
    sound = set()

    def faults_unless_known(clip: Clip) -> list[str]:
        stamp = _stamp(clip)
        faults = [] if stamp in known else _faults(clip, decode=False)
        if stamp and not faults:
            sound.add(stamp)
        return faults

    found = _on_each(faults_unless_known, dataset.listed(split), split, decode=False)
    if sound != known:
        with suppress(UserError):  # with a read-only cache, every start reads the files
            write_bytes(record, "\n".join(sound).encode())
    return [fault for faults in found for fault in faults]


def require_disjoint(dataset: Dataset, splits: Sequence[str]) -> None:
    for first, second in combinations(splits, 2):
        if shared := sorted(set(dataset.ids(first)) & set(dataset.ids(second))):
            raise UserError(f"These clips are in both {first} and {second}: {listing(shared)}. List each once.")


def _on_each(check: Callable[[Clip], list[str]], clips: Sequence[Clip], split: str, *, decode: bool) -> list[list[str]]:
    with progress(f"checking {split}", len(clips), "clip") as bar:

        def counted(clip: Clip) -> list[str]:
            faults = check(clip)
            bar.update()
            return faults

        if not decode:
            return on_disk(counted, clips)
        with ThreadPoolExecutor(resources.cores()) as pool:  # decoding releases the interpreter's lock
            return list(pool.map(counted, clips))


def _stamp(clip: Clip) -> str | None:
    """A hash of the name, size and time of change of each frame and mask. A video is checked when it is opened."""
    try:
        if not all(copy.image_paths for copy in clip.copies):
            return None
        paths = [path for each in (*clip.copies, clip.masks) for path in each.image_paths]
        return fingerprint(paths, [(file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in map(os.stat, paths)])
    except OSError, UserError:
        return None


def _faults(clip: Clip, decode: bool) -> list[str]:
    faults = []
    try:
        paths = [path for each in (*clip.copies, clip.masks) for path in each.image_paths]
        for video in (each for each in clip.copies if decode and not each.image_paths):
            deque(video.stream(range(len(video)), (16, 16)), maxlen=0)
    except UserError as error:
        return [str(error)]
    for path in paths:
        if decode or not _looks_whole(path):
            try:
                with opened(path) as image:
                    image.load()
            except UserError as error:
                faults.append(str(error))
    try:
        if not faults:
            _ = [copy.size for copy in clip.copies]
    except UserError as error:
        faults.append(str(error))
    return faults


def _looks_whole(path: str) -> bool:
    try:
        file = os.open(path, _READ_BYTES)  # with half a million files, a file object's cost shows
        try:
            start = os.read(file, 4)
            os.lseek(file, -8, os.SEEK_END)
            end = os.read(file, 8)
        finally:
            os.close(file)
    except OSError:
        return False
    return start[:3] in _ENDS and end.endswith(_ENDS[start[:3]])
