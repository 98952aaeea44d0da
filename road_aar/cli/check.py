"""The `road-aar check` command."""

import json
from argparse import Namespace
from dataclasses import asdict

from road_aar.cli import options
from road_aar.cli.messages import command, data_options, say, table
from road_aar.data.audit import SplitAudit, audit, require_disjoint
from road_aar.data.datasets.base import SPLITS
from road_aar.errors import UserError


def add_command(commands: options.Commands) -> None:
    """Add the `check` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "check", check)
    options.add_data(parser)
    parser.add_argument(
        "--decode",
        action="store_true",
        help="decode every image to find damage (default: decode only the images that look truncated)",
    )
    options.add_json(parser)


def check(arguments: Namespace) -> None:
    """Check a dataset for missing and damaged clips, and count its frames and each class's positives."""
    # Any one OATS fold has all clips in its train and test splits, so it is enough to check the first.
    folds = list(options.arguments_by_fold(arguments).values())
    dataset = options.dataset_from_arguments(folds[0] if folds else arguments)
    # If the dataset lists no split at all, auditing train raises an error that names what is missing.
    splits = [split for split in SPLITS if dataset.has_split(split)] or ["train"]
    audits = {split: audit(dataset, split, decode=arguments.decode) for split in splits}
    say(json.dumps({split: asdict(found) for split, found in audits.items()}) if arguments.json else _report(audits))
    require_disjoint(dataset, splits)
    if damaged := [message for found in audits.values() for message in found.damaged]:
        raise UserError(
            damaged[0] if len(damaged) == 1 else f"{len(damaged)} files or rows have faults. The first: {damaged[0]}"
        )
    for split in splits:
        dataset.clips(split)  # This raises if a listed clip has no frames, unless --skip-missing is given.
    if not arguments.json:
        say(
            "The dataset is ready.",
            f"Next: {command('run', dataset.recipe, *data_options(arguments), '--out', 'out')}",
        )


def _report(audits: dict[str, SplitAudit]) -> str:
    """Format the splits' audits as text: the positives per class, then the faults, then a summary row per split."""
    positives = {split: found.positives for split, found in audits.items() if found.positives}
    classes = [[name, *(counts[name] for counts in positives.values())] for name in next(iter(positives.values()), ())]
    faults = [f"{split}: {reason}" for split, found in audits.items() for reason in found.why_missing]
    faults += [f"{split}: {message}" for split, found in audits.items() for message in found.damaged]
    summary = [
        [
            split,
            found.clips,
            len(found.missing),
            len(found.damaged),
            found.without_masks,
            "/".join(map(str, found.frames.values())),
            ", ".join(f"{count} at {size}" for size, count in found.sizes.items()),
        ]
        for split, found in audits.items()
    ]
    header = ["split", "clips", "missing", "damaged", "no masks", "frames min/median/max", "stored"]
    parts = [
        table([["positives", *positives], *classes]) if positives else "",
        "\n".join(faults),
        table([header, *summary]),
    ]
    return "\n\n".join(filter(None, parts))
