"""Formatting and printing the summaries that commands show when they finish."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from road_aar.config.plugin_import import imported_files
from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.published_results import PublishedResults, on_oats
from road_aar.runtime import distributed
from road_aar.scoring.metrics import caveats


def say(*lines: str) -> None:
    """Print each argument on its own line on stdout, in the main process only."""
    if distributed.is_main():
        print(*lines, sep="\n")


def command(*words: object) -> str:
    """Return a shell-quoted `road-aar` command line to suggest, with `--plugin` for every plug-in that is loaded."""
    plugins = [word for file in imported_files() for word in ("--plugin", file)]
    return shlex.join(["road-aar", *map(str, [*words, *plugins])])


def data_options(arguments: argparse.Namespace, *, frames: bool = True) -> list[object]:
    """Return the dataset options that the user gave, as command-line words to repeat in a suggested command.

    Pass `frames=False` if that command reads no frames, and so has no `--skip-missing`.
    """
    given = {
        "--data": arguments.data,
        "--splits": arguments.splits,
        "--fold": arguments.fold,
        "--labels": arguments.labels,
        "--dataset": arguments.dataset,
    }
    pairs = [*given.items(), *(("--dataset-setting", each) for each in arguments.dataset_setting)]
    skip = ["--skip-missing"] if frames and getattr(arguments, "skip_missing", False) else []
    return [*(word for option, value in pairs if value for word in (option, value)), *skip]


def say_scores_written(arguments: argparse.Namespace, dataset: Dataset, about: dict[str, Any]) -> None:
    """Print a written scores file's caveats and path, and suggest the next command.

    That is `submit` for a test split without labels, and otherwise `evaluate`. `about` is the scores' metadata.
    """
    next_options = [arguments.out, *data_options(arguments, frames=False), "--split", arguments.split]
    to_submit = arguments.split == "test" and not dataset.has_labels("test")
    next_words = ["submit", *next_options, "--out", "submission.zip"] if to_submit else ["evaluate", *next_options]
    say(*caveats(about), f"Wrote {arguments.out}", f"Next: {command(*next_words)}")


def say_model_written(arguments: argparse.Namespace, dataset: Dataset, path: Path) -> None:
    """Print the path of a model that was written, and suggest the `predict` command that scores it."""
    split = dataset.scoring_split
    next_options = [*data_options(arguments), "--split", split, "--out", path.with_name(f"{split}.npz")]
    say(f"Wrote {path}", f"Next: {command('predict', arguments.out, *next_options)}")


def metrics_summary(result: dict[str, Any]) -> str:
    """Format one result as text: a table of its mAPs, the clips and label file that they rest on, and its caveats."""
    keys = [key for key in result if key.startswith("mAP")]
    basis = (
        f"{result['clips']} {result['split']} clips, by {result['label_file']} (SHA-256 {result['label_sha256'][:12]})."
    )
    return "\n".join([table([keys, [result[key] for key in keys]]), basis, *caveats(result)])


def folds_summary(result: dict[str, Any]) -> str:
    """Format the mAPs of each OATS fold and their mean as a table, followed by the caveats.

    If all folds were evaluated on test, the published results follow.
    """
    keys, folds = [key for key in result if key.startswith("mAP")], result["folds"]
    rows = [[fold, each["clips"], *(each[key] for key in keys)] for fold, each in folds.items()]
    published = on_oats(None) if all(each["split"] == "test" for each in folds.values()) else None
    mean = ["mean", "", *(result[key] for key in keys)]
    notes = [f"{fold}: {line}" for fold, each in folds.items() for line in caveats(each)]
    return "\n".join([table([["fold", "clips", *keys], *rows, mean]), *notes, *published_summary(published)])


def published_summary(published: PublishedResults | None) -> list[str]:
    """Return the lines that show a table of published results and its note, or no lines if `published` is None."""
    if not published:
        return []
    rows = [[each.method, each.metrics["mAP"], each.source] for each in published.results]
    return ["", *([table([["method", "mAP", "source"], *rows])] if rows else []), published.note]


def duration(seconds: float) -> str:
    """Format a duration, such as `3.5 h`, in the largest unit (days, h, min or s) of which it has at least two."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def table(rows: Sequence[Sequence[object]]) -> str:
    """Format rows as a text table, with the first column aligned left and the others right.

    Floats get three decimals, and None is shown as `-`.
    """
    cells = [
        ["-" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in cells
    )
