"""`road-aar check`."""

import json
from argparse import Namespace
from dataclasses import asdict

from road_aar.cli import options
from road_aar.cli.messages import command, data_options, say, table
from road_aar.data.audit import SplitAudit, audit, require_disjoint
from road_aar.data.datasets.base import SPLITS
from road_aar.errors import UserError


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "check", check)
    options.add_data(parser)
    parser.add_argument("--decode", action="store_true", help="decode every image, not only those that look cut short")
    options.add_json(parser)


def check(arguments: Namespace) -> None:
    """audit a dataset: missing and damaged clips, frame counts, positives per class"""
    # Any one fold of OATS has all clips in its train and test splits.
    dataset = options.dataset(next(iter(options.for_each_fold(arguments).values()), arguments))
    # With no id list at all, auditing train says what is wrong.
    splits = [split for split in SPLITS if dataset.has_split(split)] or ["train"]
    audits = {split: audit(dataset, split, decode=arguments.decode) for split in splits}
    say(json.dumps({split: asdict(found) for split, found in audits.items()}) if arguments.json else _report(audits))
    require_disjoint(dataset, splits)
    if damaged := [message for found in audits.values() for message in found.damaged]:
        raise UserError(
            damaged[0] if len(damaged) == 1 else f"{len(damaged)} files or rows have faults. The first: {damaged[0]}"
        )
    for split in splits:
        dataset.clips(split)
    if not arguments.json:
        say(
            "The dataset is ready.",
            f"Next: {command('run', dataset.recipe, *data_options(arguments), '--out', 'out')}",
        )


def _report(audits: dict[str, SplitAudit]) -> str:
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
