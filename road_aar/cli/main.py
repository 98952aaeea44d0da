"""The entry point of the `road-aar` command."""

import argparse
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from tqdm import tqdm

from road_aar import __version__
from road_aar.config.plugin_import import import_file
from road_aar.errors import UserError
from road_aar.runtime import distributed, resources, signals

# These modules of this package each define a command. --help lists them in this order.
_COMMANDS = (
    *("demo", "run", "ensemble", "synth", "check", "train", "predict", "import_checkpoint", "evaluate", "submit"),
    *("sweep", "share"),
    *("recognize", "scan", "search", "import_labels"),
    *("report", "preview", "export", "average", "fit", "distill", "events"),
)


def build_parser() -> argparse.ArgumentParser:
    """Build the argument parser of `road-aar`, with all of its commands."""
    parser = argparse.ArgumentParser(
        prog="road-aar",
        description="Recognise atomic activities in driving video.",
        epilog="With no data, start with `road-aar demo`. With TACO: `road-aar run paper --data TACO --out out`.",
    )
    parser.add_argument(
        "--version", action="version", version=f"road-aar {__version__}", help="print the version and exit"
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        import_module(f"road_aar.cli.{name}").add_command(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default the process's arguments), and return the exit status.

    The status is 0 on success, 1 for a `UserError`, an `OSError` or running out of memory, 130 after Ctrl-C, and 141
    if stdout was closed early. Any other exception is a bug, and propagates with its traceback.
    """
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv)
    # Overrides may appear anywhere among the options. Argparse cannot parse a positional like that, so they are
    # collected from the words that it left over.
    if stray := [word for word in rest if word.startswith("-") or "overrides" not in arguments]:
        parser.error(f"unrecognized arguments: {' '.join(stray)}")
    arguments.overrides = [*getattr(arguments, "overrides", []), *rest]
    resources.shorten_busy_waiting()
    _log_to_stderr()
    # On Windows, the default encoding of a redirected stdout cannot represent every file name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with signals.handled_by(signal.default_int_handler):
            for file in arguments.plugin:
                import_file(file)
            arguments.command(arguments)
        distributed.destroy_process_group()
    except BrokenPipeError:  # The reader of the pipe closed it early, as `head` does.
        # Without this redirection, Python's flush of stdout at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        if distributed.is_main() or not getattr(error, "on_every_process", False):
            print(f"error: {error}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        advice = "Split the batch with train.accumulate, lower train.batch_size or the input's size, or use more GPUs."
        print(f"error: Out of memory. {advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        advice = " The same command goes on from what was saved." if arguments.resumes else ""
        print(f"Interrupted.{advice}", file=sys.stderr)
        return 130
    return 0


class _StderrHandler(logging.Handler):
    """A logging handler that prints to stderr, above any progress bars if stderr is a terminal."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the record's message to stderr, with the prefix `warning: ` for warnings and errors."""
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        (tqdm.write if sys.stderr.isatty() else print)(prefix + record.getMessage(), file=sys.stderr)


def _log_to_stderr() -> None:
    """Send the `road_aar` logger's messages to stderr. Ranks other than the main one show only errors."""
    logger = logging.getLogger("road_aar")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO if distributed.is_main() else logging.ERROR)
