"""Detecting by content whether clips have frames in common. This decides whether a score counts as held out."""

from collections.abc import Iterable
from typing import NamedTuple


class Footage(NamedTuple):
    """A range of frames in a video or a folder of frames, identified by content and not by path."""

    fingerprint: str  # of the whole video or folder
    first: int  # the position of the first frame
    after: int  # the position after the last frame

    def __str__(self) -> str:
        """Return `fingerprint:first:after`, the form in which saved models and recipes store footage."""
        return f"{self.fingerprint}:{self.first}:{self.after}"


def share_frames(stored: Iterable[str], footage: Iterable[Footage]) -> bool:
    """Return whether any range in `footage` overlaps any in `stored`, which holds `str(Footage)` values."""
    by_fingerprint: dict[str, list[Footage]] = {}
    for each in footage:
        by_fingerprint.setdefault(each.fingerprint, []).append(each)
    for text in stored:
        for each in by_fingerprint.get(text.partition(":")[0], ()):
            first, after = map(int, text.split(":")[1:])
            if first < each.after and each.first < after:
                return True
    return False
