"""The `road-aar distill` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say_model_written
from road_aar.data.discovery import find_clips
from road_aar.ensemble.distillation import distill as train_student
from road_aar.storage.files import require_writable, user_path
from road_aar.storage.model_locations import resolve_model_file


def add_command(commands: options.Commands) -> None:
    """Add the `distill` command and its arguments to the command-line parser."""
    parser = options.add_recipe(options.add_command(commands, "distill", distill, resumes=True), runs=True)
    parser.add_argument(
        "--unlabelled",
        type=user_path,
        metavar="DIR",
        help="a folder of extra videos or frame folders without labels, on which the student learns from the "
        "ensemble's scores alone",
    )
    options.add_out(parser, "RUN", "the run folder to write the student model to")


def distill(arguments: Namespace) -> None:
    """Distill a trained ensemble into one student model. Run the same command again to resume."""
    recipe, dataset = options.recipe_and_dataset(arguments)
    unlabelled = find_clips(arguments.unlabelled) if arguments.unlabelled else []
    require_writable(arguments.out)
    train_student(recipe, arguments.runs, dataset, arguments.out, unlabelled, arguments.precision)
    say_model_written(arguments, dataset, resolve_model_file(arguments.out))
