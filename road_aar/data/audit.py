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

from road_aar.data.clips import Clip, map_clips
from road_aar.data.datasets.base import Dataset
from road_aar.data.readers.frames import opened
from road_aar.errors import UserError, listing
from road_aar.runtime import resources
from road_aar.runtime.progress import progress
from road_aar.storage.files import write_bytes
from road_aar.storage.fingerprints import fingerprint

# A complete JPEG or PNG file starts with one of these keys, and ends with its value.
_TRAILER_BY_MAGIC = {b"\xff\xd8\xff": b"\xff\xd9", b"\x89PN": b"IEND\xaeB`\x82"}
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)


@dataclass
class SplitAudit:
    """The findings of `audit` for one split of a dataset."""

    clips: int
    missing: list[str]  # the ids of the clips without frames
    why_missing: list[str]  # a sentence for each missing clip
    damaged: list[str]  # one message for each file or clip
    frames: dict[str, int]  # min, median and max per clip
    sizes: dict[str, int]  # the number of clips stored at each size
    without_masks: int  # the number of usable clips that have no background masks
    positives: dict[str, int] | None  # the number of clips with each class; None for an unlabelled test split


def audit(dataset: Dataset, split: str, *, decode: bool = False) -> SplitAudit:
    """Check every clip of a split, and return its missing and damaged clips, frame statistics and label counts.

    With `decode`, every image and video is decoded. Otherwise an image is decoded only if its first and last bytes
    are not those of a complete JPEG or PNG.
    """
    clips = dataset.listed(split)
    positives = None
    if split != "test" or dataset.has_labels(split):
        classes = dataset.label_space.classes
        counts = dataset.labels(split, dataset.labelled_ids(split)).of(classes).sum(0)
        positives = dict(zip(classes, counts.tolist(), strict=True))
    faults_by_clip = _check_clips(partial(_find_faults, decode=decode), clips, split, decode=decode)
    damaged = [fault for faults in faults_by_clip for fault in faults]
    undamaged = [clip for clip, faults in zip(clips, faults_by_clip, strict=True) if not faults]
    present = [clip for clip in undamaged if clip.copies]
    lengths = [max(map(len, clip.copies)) for clip in present] or [0]
    return SplitAudit(
        clips=len(clips),
        missing=[clip.id for clip in undamaged if not clip.copies],
        why_missing=[f"{clip.id} {clip.why_missing}" for clip in undamaged if not clip.copies],
        damaged=damaged,
        frames={"min": min(lengths), "median": median_low(lengths), "max": max(lengths)},
        sizes=dict(Counter("{}x{}".format(*copy.size) for clip in present for copy in clip.copies)),
        without_masks=sum(not clip.masks for clip in present),
        positives=positives,
    )


def damaged_files(dataset: Dataset, split: str) -> list[str]:
    """Return an error message for each damaged file or clip of a split, by a quick check that does not decode every
    frame.

    Clips that pass are recorded in the user's cache folder. Their images are not read again until a file changes.
    """
    cache_file = user_cache_path("road-aar") / "audits" / fingerprint(str(dataset.root.resolve()), split)
    try:
        passed_before = set(cache_file.read_text().split())
    except OSError, ValueError:
        passed_before = set()
    passed_now = set()

    def faults_unless_cached(clip: Clip) -> list[str]:
        """Return the clip's error messages, skipping the check if it passed before. Record it if it passes."""
        stat_hash = _stat_hash(clip)
        faults = [] if stat_hash in passed_before else _find_faults(clip, decode=False)
        if stat_hash and not faults:
            passed_now.add(stat_hash)
        return faults

    faults_by_clip = _check_clips(faults_unless_cached, dataset.listed(split), split, decode=False)
    if passed_now != passed_before:
        with suppress(UserError):  # with a read-only cache, every start reads the files
            write_bytes(cache_file, "\n".join(passed_now).encode())
    return [fault for faults in faults_by_clip for fault in faults]


def require_disjoint(dataset: Dataset, splits: Sequence[str]) -> None:
    """Raise `UserError` if a clip id is in more than one of these splits."""
    for first, second in combinations(splits, 2):
        if shared := sorted(set(dataset.ids(first)) & set(dataset.ids(second))):
            raise UserError(f"These clips are in both {first} and {second}: {listing(shared)}. List each once.")


def _check_clips(
    check: Callable[[Clip], list[str]], clips: Sequence[Clip], split: str, *, decode: bool
) -> list[list[str]]:
    """Run `check` on every clip under a progress bar, and return each clip's error messages, in order.

    `decode` says that the check is CPU-bound, so it gets one thread per core.
    """
    with progress(f"checking {split}", len(clips), "clip") as bar:

        def check_and_count(clip: Clip) -> list[str]:
            """Return the result of `check` for the clip, and advance the progress bar."""
            faults = check(clip)
            bar.update()
            return faults

        if not decode:
            return map_clips(check_and_count, clips)
        with ThreadPoolExecutor(resources.cores()) as pool:  # decoding releases the GIL
            return list(pool.map(check_and_count, clips))


def _stat_hash(clip: Clip) -> str | None:
    """Return a hash of the path, size, mtime and ctime of each of the clip's frame and mask files.

    Return None if a file cannot be read, or if the clip is a video, which is checked whenever it is opened.
    """
    try:
        if not all(copy.image_paths for copy in clip.copies):
            return None
        paths = [path for each in (*clip.copies, clip.masks) for path in each.image_paths]
        return fingerprint(paths, [(file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in map(os.stat, paths)])
    except OSError, UserError:
        return None


def _find_faults(clip: Clip, decode: bool) -> list[str]:
    """Return an error message for each damaged frame, mask or video of the clip. The list is empty if all are intact.

    Without `decode`, only the images that fail `_looks_whole` are decoded.
    """
    faults = []
    try:
        paths = [path for each in (*clip.copies, clip.masks) for path in each.image_paths]
        for copy in clip.copies:
            if decode and not copy.image_paths:
                deque(copy.stream(range(len(copy)), (16, 16)), maxlen=0)  # decode the video, and discard the frames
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
            _ = [copy.size for copy in clip.copies]  # this raises if the first frame cannot be read
    except UserError as error:
        faults.append(str(error))
    return faults


def _looks_whole(path: str) -> bool:
    """Return whether a file starts and ends like a complete JPEG or PNG, without decoding it. False if unreadable."""
    try:
        file = os.open(path, _READ_BYTES)  # Python file objects are too slow for half a million files
        try:
            start = os.read(file, 4)
            os.lseek(file, -8, os.SEEK_END)
            end = os.read(file, 8)
        finally:
            os.close(file)
    except OSError:
        return False
    return start[:3] in _TRAILER_BY_MAGIC and end.endswith(_TRAILER_BY_MAGIC[start[:3]])
