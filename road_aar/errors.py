"""The errors that are shown to users, and helpers that phrase their messages."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """An error that the user can fix, such as a missing file or an invalid setting.

    The message names the cause. The command line prints it without a traceback, and the Python API raises it for
    anything that a command would refuse.
    """

    # This is true if every rank of a distributed job raises the error, so that only the main rank needs to print it.
    on_every_process = False


class DamagedVideo(UserError):
    """The error for a video that is truncated or damaged. `lost` lists the unreadable (start, end) spans in seconds."""

    def __init__(self, path: object, lost: Sequence[tuple[float, float]]) -> None:
        super().__init__(path, lost)

    def __str__(self) -> str:
        """Return the message, which names the video and its lost time spans."""
        return f"{self.args[0]} is cut short or damaged: {lost_stretches(self.args[1])}. Restore it, or leave it out."


def reading_error(error: OSError | UserError) -> UserError:
    """Convert an `OSError` into a `UserError` that names the unreadable file. A `UserError` is returned as it is."""
    return UserError(f"Cannot read {error.filename}: {error.strerror}.") if isinstance(error, OSError) else error


def lost_stretches(lost: Sequence[tuple[float, float]]) -> str:
    """Describe a video's unreadable (start, end) spans in words, such as `9.8 to 10.6 s is lost`.

    A span whose end is not after its start stands for everything from that start on.
    """
    stretches = (f"{start:.1f} to {end:.1f} s" if end > start else f"all after {start:.1f} s" for start, end in lost)
    return f"{listing(stretches)} {'are' if len(lost) > 1 else 'is'} lost"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun in the singular or plural, such as `1 video` or `2,000 videos`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Join the first `limit` items with commas and count the rest, as in `a, b, c and 7 more`."""
    names = [str(item) for item in items]
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known name closest to `name`, or lists the known names if none is close."""
    names = list(known)
    near = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {near[0]}?" if near else f"Choose from: {listing(names, 16)}."
