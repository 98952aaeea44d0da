"""The `road-aar report` command."""

from argparse import Namespace
from pathlib import Path

from road_aar.cli import options
from road_aar.cli.messages import say
from road_aar.data.datasets.base import SPLITS
from road_aar.storage import outputs
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    """Add the `report` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "report", report)
    parser.add_argument(
        "paths",
        type=user_path,
        nargs="+",
        metavar="PATH",
        help="what to report on: output folders of `road-aar run` or `road-aar sweep`, run folders, or scores files",
    )
    options.add_data(parser, frames=False, required=False)
    parser.add_argument(
        "--split",
        choices=SPLITS,
        help="the split to evaluate the scores on (default: val, or test if the dataset has test labels and no val "
        "split)",
    )
    parser.add_argument(
        "--out",
        type=user_path,
        default=Path("report.html"),
        metavar="HTML",
        help="the HTML file to write (default: %(default)s)",
    )


def report(arguments: Namespace) -> None:
    """Write one self-contained HTML page about training runs and, with --data, their scores."""
    from road_aar.report.page import write_report

    out = options.output_file(arguments, outputs.REPORT)
    dataset = options.dataset_from_arguments(arguments) if arguments.data else None
    write_report(arguments.paths, dataset, arguments.split or (dataset.scoring_split if dataset else "val"), out)
    say(
        f"Wrote {out}", "Next: open it in a browser." + ("" if arguments.data else " With --data, it shows scores too.")
    )
