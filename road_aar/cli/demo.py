"""`road-aar demo`."""

from argparse import Namespace
from pathlib import Path

from road_aar.cli import options
from road_aar.cli.run import run_recipe
from road_aar.ensemble.recipe import load_recipe
from road_aar.runtime import distributed
from road_aar.simulation.write_dataset import synthesise
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "demo", demo)
    parser.add_argument("--out", type=user_path, default=Path("out/demo"), metavar="DIR", help="default: %(default)s")
    options.add_precision(parser)
    options.add_overrides(parser)


def demo(arguments: Namespace) -> None:
    """render synthetic scenes and run the whole pipeline on them"""
    recipe = load_recipe("demo", arguments.overrides)
    dataset = distributed.on_main(lambda: synthesise(arguments.out / "data"))
    run_recipe(recipe, dataset, arguments)
