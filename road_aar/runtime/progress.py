"""Progress, with the time left."""

import sys
from collections.abc import Callable
from typing import TextIO

from tqdm import tqdm

from road_aar.runtime import distributed


class _Lines(tqdm):
    """For a log file, where a bar cannot be redrawn: a line of its own each time."""

    @staticmethod
    def status_printer(file: TextIO) -> Callable[[str], None]:  # type: ignore[override]
        return lambda text: print(text, file=file, flush=True) if text else None

    def clear(self, nolock: bool = False) -> None:
        pass

    def close(self) -> None:
        self.disable = True


def progress(description: str, total: int, unit: str, done: int = 0) -> tqdm:
    """On stderr, from the main process: a bar on a terminal, and otherwise two lines a minute."""
    live = sys.stderr.isatty()
    return (tqdm if live else _Lines)(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        disable=not distributed.is_main(),
        leave=False,
        dynamic_ncols=live,
        position=None if live else 0,
        bar_format=None if live else "{desc}: {n}/{total} {unit}s, {remaining} left",
        smoothing=0,
        miniters=1,
        delay=0.5 if live else 10,
        mininterval=0.2 if live else 30,
    )
