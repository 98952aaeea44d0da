"""What commands print when they end."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from road_aar.runtime import distributed
from road_aar.scoring.metrics import caveats


def say(*lines: str) -> None:
    if distributed.is_main():
        print(*lines, sep="\n")


def command(*words: object) -> str:
    return shlex.join(["road-aar", *map(str, words)])


def data_options(arguments: argparse.Namespace, *, frames: bool = True) -> list[object]:
    """The dataset's options, for the next command."""
    splits = ["--splits", arguments.splits] if arguments.splits else []
    skip = ["--skip-missing"] if frames and getattr(arguments, "skip_missing", False) else []
    return ["--data", arguments.data, *splits, *skip]


def scores_written(arguments: argparse.Namespace, about: dict[str, Any]) -> None:
    where = [arguments.out, *data_options(arguments, frames=False), "--split", arguments.split]
    following = ["submit", *where, "--out", "submission.zip"] if arguments.split == "test" else ["evaluate", *where]
    say(*caveats(about), f"Wrote {arguments.out}", f"Next: {command(*following)}")


def model_written(arguments: argparse.Namespace, path: Path) -> None:
    where = [*data_options(arguments), "--split", "val", "--out", path.with_name("val.npz")]
    say(f"Wrote {path}", f"Next: {command('predict', arguments.out, *where)}")


def duration(seconds: float) -> str:
    unit, size = next(
        (each for each in (("days", 86400), ("h", 3600), ("min", 60)) if seconds >= 2 * each[1]), ("s", 1)
    )
    return f"{seconds / size:.1f} {unit}"


def table(rows: Sequence[Sequence[object]]) -> str:
    """Text to the left in the first column, and to the right in the others."""
    cells = [
        ["-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in cells
    )
