"""The `road-aar train` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say, say_model_written
from road_aar.config.crop import Crop
from road_aar.config.loading import load_config
from road_aar.pipeline.run import train_one
from road_aar.storage.model_locations import resolve_model_file
from road_aar.storage.run_folder import RunFolder, best_epoch


def add_command(commands: options.Commands) -> None:
    """Add the `train` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "train", train, resumes=True)
    options.add_config(parser)
    options.add_data(parser)
    options.add_out(parser, "RUN", "the run folder to write models and logs to")
    options.add_crop(parser)
    options.add_precision(parser)
    options.add_overrides(parser)


def train(arguments: Namespace) -> None:
    """Train one model. Run the same command again to resume."""
    dataset = options.dataset_from_arguments(arguments)
    crop = [f"input.crop={Crop.parse(arguments.crop)}"] if arguments.crop else []
    config = load_config(arguments.config, [*arguments.overrides, *crop], dataset.settings)
    train_one(config, dataset, arguments.out, arguments.precision)
    run = RunFolder(arguments.out)
    if run.best_file.exists() and (epoch := best_epoch(history := run.history())):
        say(f"The best val mAP was {history[epoch - 1]['val_mAP']:.3f}, at epoch {epoch}: {run.best_file}")
    say_model_written(arguments, dataset, resolve_model_file(arguments.out))
