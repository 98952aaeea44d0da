"""The `road-aar scan` command."""

from argparse import Namespace

from road_aar import api
from road_aar.cli import options
from road_aar.cli.messages import command, say
from road_aar.errors import UserError
from road_aar.runtime import distributed


def add_command(commands: options.Commands) -> None:
    """Add the `scan` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "scan", scan, resumes=True)
    options.add_model_and_footage(parser)
    options.add_out(parser, "INDEX", "the index folder to create or update")


def scan(arguments: Namespace) -> None:
    """Score footage and store the scores in an index for `search`. Run it again to add new or changed files."""
    summary = api.scan(
        arguments.model,
        arguments.videos,
        arguments.out,
        runs=arguments.runs,
        precision=arguments.precision,
        seconds=arguments.segment,
        crop=arguments.crop,
        fps=arguments.fps,
    )
    counts = {
        "scored": summary.scored,
        "already in the index": summary.unchanged,
        "left to other processes": summary.elsewhere,
        "deleted and now forgotten": summary.forgotten,
        "failed": len(summary.faults),
    }
    counts_text = ", ".join(f"{count} {label}" for label, count in counts.items() if count or label == "scored")
    say(
        f"Inputs: {counts_text}.",
        f"The index is {arguments.out}",
        f"Next: {command('search', arguments.out, '--top', 20)}",
    )
    if summary.faults and distributed.is_main():
        raise UserError("\n".join(summary.faults))
