"""Running a tool with the same logging and error messages as road-aar's commands."""

import logging
from collections.abc import Callable

from road_aar.errors import UserError


def run_tool(main: Callable[[], None]) -> None:
    """Call `main` with logging set up. A `UserError` ends the process with a short message instead of a traceback."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        main()
    except UserError as error:
        raise SystemExit(f"error: {error}") from error
