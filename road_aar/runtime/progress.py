"""Progress bars that show the remaining time, on a terminal or in a log file."""

import sys
from collections.abc import Callable
from typing import TextIO

from tqdm import tqdm

from road_aar.runtime import distributed


class _LogFileProgress(tqdm):
    """A progress bar for log files, where a bar cannot be redrawn. It prints each update on a new line."""

    @staticmethod
    def status_printer(file: TextIO) -> Callable[[str], None]:  # type: ignore[override]
        """Return the function that tqdm calls to show a status. It prints each non-empty status as a line."""

        def print_line(text: str) -> None:
            if text:
                print(text, file=file, flush=True)

        return print_line

    def clear(self, nolock: bool = False) -> None:
        """Do nothing, because a line in a log file cannot be erased."""

    def close(self) -> None:
        """Stop printing updates, without writing a final line."""
        self.disable = True


def progress(description: str, total: int, unit: str, done: int = 0) -> tqdm:
    """Return a tqdm progress bar that starts at `done` out of `total`. Only rank 0 shows it, on stderr.

    If stderr is not a terminal, it prints at most two plain lines a minute instead of drawing a bar.
    """
    is_terminal = sys.stderr.isatty()
    return (tqdm if is_terminal else _LogFileProgress)(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        disable=not distributed.is_main(),
        leave=False,
        dynamic_ncols=is_terminal,
        position=None if is_terminal else 0,
        bar_format=None if is_terminal else "{desc}: {n}/{total} {unit}s, {remaining} left",
        smoothing=0,
        miniters=1,
        delay=0.5 if is_terminal else 10,
        mininterval=0.2 if is_terminal else 30,
    )
