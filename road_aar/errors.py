"""The error that users see, and the wording that its messages share."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """A problem that the user can fix. The message names the cause and is shown without a traceback."""

    on_every_process = False  # whether all processes of the job raise it, so that only one need show it


class DamagedVideo(UserError):
    """Some stretches of a video are lost. Each is a start and an end in seconds."""

    def __init__(self, path: object, lost: Sequence[tuple[float, float]]) -> None:
        super().__init__(path, lost)

    def __str__(self) -> str:
        return f"{self.args[0]} is cut short or damaged: {lost_stretches(self.args[1])}. Restore it, or leave it out."


def reading_error(error: OSError | UserError) -> UserError:
    return UserError(f"Cannot read {error.filename}: {error.strerror}.") if isinstance(error, OSError) else error


def lost_stretches(lost: Sequence[tuple[float, float]]) -> str:
    """`9.8 to 10.6 s is lost`."""
    stretches = (f"{start:.1f} to {end:.1f} s" if end > start else f"all after {start:.1f} s" for start, end in lost)
    return f"{listing(stretches)} {'are' if len(lost) > 1 else 'is'} lost"


def counted(count: int, noun: str) -> str:
    """`1 video`, `2 videos`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[object], limit: int = 5) -> str:
    """`a, b, c and 7 more`."""
    names = [str(item) for item in items]
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them when none is near."""
    names = list(known)
    near = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {near[0]}?" if near else f"Choose from: {listing(names, 16)}."
