"""The `road-aar average` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say, say_model_written
from road_aar.errors import UserError
from road_aar.storage import outputs
from road_aar.storage.files import user_path
from road_aar.storage.model_locations import resolve_model_file
from road_aar.storage.run_folder import RunFolder


def add_command(commands: options.Commands) -> None:
    """Add the `average` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "average", average)
    parser.add_argument("run", type=user_path, metavar="RUN", help="the run folder whose saved models are averaged")
    parser.add_argument(
        "--epochs",
        type=int,
        nargs="+",
        help="the epochs to average (default: the saved epochs from the last 40%% of training)",
    )
    options.add_data(parser)
    options.add_out(parser, "MODEL", "the .safetensors file to write")


def average(arguments: Namespace) -> None:
    """Average the weights of a run's saved epochs into one model."""
    from road_aar.ensemble.averaging import average_weights

    if resolve_model_file(arguments.run) and not RunFolder(arguments.run).kept_epochs():
        raise UserError(f"{arguments.run} is one model, and has no epochs to average. Give a run folder.")
    run, out = RunFolder(arguments.run), options.output_file(arguments, outputs.AVERAGED_MODEL)
    epochs = arguments.epochs or [epoch for epoch in run.kept_epochs() if epoch >= 0.6 * max(run.kept_epochs())]
    dataset = options.dataset_from_arguments(arguments)
    average_weights(run, epochs, dataset, out)
    say(f"Averaged epochs {', '.join(map(str, epochs))}.")
    say_model_written(arguments, dataset, out)
