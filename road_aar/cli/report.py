"""`road-aar report`."""

from argparse import Namespace
from pathlib import Path

from road_aar.cli import options
from road_aar.cli.messages import say
from road_aar.data.datasets.base import SPLITS
from road_aar.storage import outputs
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "report", report)
    parser.add_argument(
        "paths", type=user_path, nargs="+", metavar="PATH", help="the folder of `run`, run folders or scores files"
    )
    options.add_data(parser, frames=False, required=False)
    parser.add_argument("--split", choices=SPLITS, help="default: val, or test if only that is labelled")
    parser.add_argument(
        "--out", type=user_path, default=Path("report.html"), metavar="HTML", help="default: %(default)s"
    )


def report(arguments: Namespace) -> None:
    """write one HTML page about runs and scores"""
    from road_aar.report.page import write_report

    out = options.output_file(arguments, outputs.REPORT)
    dataset = options.dataset(arguments) if arguments.data else None
    write_report(arguments.paths, dataset, arguments.split or (dataset.scoring_split if dataset else "val"), out)
    say(
        f"Wrote {out}", "Next: open it in a browser." + ("" if arguments.data else " With --data, it shows scores too.")
    )
