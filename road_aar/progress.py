"""Progress bars, with the time left."""

import sys

from tqdm import tqdm

from road_aar import processes


def progress(description: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar on stderr, from the main process. In a log file it is redrawn twice a minute."""
    live = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        disable=not processes.is_main(),
        leave=False,
        dynamic_ncols=live,
        smoothing=0,
        delay=0.5 if live else 5,
        mininterval=0.2 if live else 30,
        maxinterval=60,
    )
