"""Whether clips are the same footage, by content. This decides what counts as held out."""

from collections.abc import Iterable
from typing import NamedTuple


class Footage(NamedTuple):
    """Some frames of a video or of a folder of frames."""

    fingerprint: str  # of the whole video or folder
    first: int
    after: int

    def __str__(self) -> str:
        """As models and recipes store it."""
        return f"{self.fingerprint}:{self.first}:{self.after}"


def share_frames(stored: Iterable[str], footage: Iterable[Footage]) -> bool:
    """Whether any of `footage` has a frame in common with any that is `stored`."""
    by_fingerprint: dict[str, list[Footage]] = {}
    for each in footage:
        by_fingerprint.setdefault(each.fingerprint, []).append(each)
    for text in stored:
        for each in by_fingerprint.get(text.partition(":")[0], ()):
            first, after = map(int, text.split(":")[1:])
            if first < each.after and each.first < after:
                return True
    return False
