"""The `road-aar share` command."""

import shlex
from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say
from road_aar.data.datasets.base import SPLITS
from road_aar.errors import UserError
from road_aar.storage.model_locations import resolve_model_file


def add_command(commands: options.Commands) -> None:
    """Add the `share` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "share", share)
    options.add_model(parser)
    options.add_out(parser, "DIR", "the folder to write model.safetensors and README.md to")
    parser.add_argument(
        "--name",
        default="OWNER/NAME",
        help="the model's name on the hub, which the model card's examples use (default: the placeholder %(default)s)",
    )
    options.add_data(parser, required=False)
    parser.add_argument(
        "--split",
        choices=SPLITS,
        help="with --data: the split on which to compute the model card's scores (default: val, or test if the "
        "dataset has test labels and no val split)",
    )
    options.add_precision(parser)


def share(arguments: Namespace) -> None:
    """Write a folder with a model and its model card, ready for the Hugging Face hub. Nothing is uploaded."""
    if arguments.split and not arguments.data:
        raise UserError("--split needs --data.")
    path, dataset = (
        resolve_model_file(arguments.model),
        options.dataset_from_arguments(arguments) if arguments.data else None,
    )

    from road_aar.report.sharing import write_shared_folder

    write_shared_folder(path, arguments.out, arguments.name, dataset, arguments.split, arguments.precision)
    say(
        f"Wrote {arguments.out}." + ("" if dataset else " With --data, its card has the model's scores."),
        "Read README.md, and add a licence that the terms of your data and backbone allow.",
        f"Next: {shlex.join(['hf', 'upload', arguments.name, str(arguments.out)])}",
    )
