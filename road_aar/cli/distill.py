"""`road-aar distill`."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import model_written
from road_aar.data.discovery import find_clips
from road_aar.ensemble.distillation import distill as train_student
from road_aar.storage.files import require_writable, user_path
from road_aar.storage.run_folder import model_file


def add_command(commands: options.Commands) -> None:
    parser = options.add_recipe(options.add_command(commands, "distill", distill, resumes=True), runs=True)
    parser.add_argument(
        "--unlabelled", type=user_path, metavar="DIR", help="more videos or frame folders, without labels"
    )
    options.add_out(parser, "RUN", "the student's run folder")


def distill(arguments: Namespace) -> None:
    """train one model to do an ensemble's work; the same command resumes it"""
    recipe, dataset = options.recipe_and_dataset(arguments)
    unlabelled = find_clips(arguments.unlabelled) if arguments.unlabelled else []
    require_writable(arguments.out)
    train_student(recipe, arguments.runs, dataset, arguments.out, unlabelled, arguments.precision)
    model_written(arguments, dataset, model_file(arguments.out))
