"""The `road-aar predict` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say, say_scores_written
from road_aar.inference.predict import predict as predict_split
from road_aar.runtime import distributed
from road_aar.storage import outputs
from road_aar.storage.model_locations import resolve_model_file


def add_command(commands: options.Commands) -> None:
    """Add the `predict` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "predict", predict)
    options.add_model(parser)
    options.add_data(parser, split=True)
    options.add_out(parser, "SCORES", "the .npz scores file to write")
    options.add_windows(parser)
    options.add_occlude(parser)
    options.add_precision(parser)


def predict(arguments: Namespace) -> None:
    """Score every clip of a split with one model, and write a scores file."""
    path, out = resolve_model_file(arguments.model), options.output_file(arguments, outputs.SCORES)
    say(f"Model: {path}")
    dataset = options.dataset_from_arguments(arguments)
    scores = predict_split(
        path,
        dataset,
        arguments.split,
        sampling=arguments.windows,
        precision=arguments.precision,
        occlusion=arguments.occlude,
    )
    distributed.on_main(lambda: scores.write(out))
    say_scores_written(arguments, dataset, scores.about)
