"""The `road-aar demo` command."""

from argparse import Namespace
from pathlib import Path

from road_aar.cli import options
from road_aar.cli.run import run_recipe
from road_aar.data.datasets.base import SYNTHETIC_MARKER
from road_aar.ensemble.recipe import load_recipe
from road_aar.pipeline.run import require_replaceable_results
from road_aar.runtime import distributed
from road_aar.simulation.write_dataset import synthesise
from road_aar.storage.files import read_record, user_path

# This differs from the default seed of `synth`, so that its clips can serve as footage that the demo has never seen.
SEED = 2024


def add_command(commands: options.Commands) -> None:
    """Add the `demo` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "demo", demo, resumes=True)
    parser.add_argument(
        "--out",
        type=user_path,
        default=Path("out/demo"),
        metavar="DIR",
        help="the folder for the synthetic dataset, the trained models and the results (default: %(default)s)",
    )
    options.add_precision(parser)
    options.add_overrides(parser)


def demo(arguments: Namespace) -> None:
    """Render a synthetic dataset, and train and evaluate a small ensemble on it."""
    recipe = load_recipe("demo", arguments.overrides)
    data = arguments.out / "data"
    distributed.on_main(lambda: require_replaceable_results(arguments.out))
    seed = read_record(data / SYNTHETIC_MARKER, seed=int)["seed"] if (data / SYNTHETIC_MARKER).exists() else SEED
    dataset = distributed.on_main(lambda: synthesise(data, seed=seed))
    run_recipe(recipe, dataset, arguments)
