"""`events train` and `events evaluate`."""

import json
from argparse import Namespace
from importlib.util import find_spec

from road_aar.cli import options
from road_aar.cli.messages import command, say, table
from road_aar.config import yaml_layers
from road_aar.errors import UserError
from road_aar.events.config import CORRUPTIONS, SHIPPED, load_config
from road_aar.scoring.metrics import caveats
from road_aar.storage.files import user_path
from road_aar.storage.run_folder import model_file


def add_command(commands: options.Commands) -> None:
    group = commands.add_parser(
        "events", help="spiking models for event cameras, with ShapeAug; needs the events extra"
    )
    inner = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    training, evaluating = (
        options.add_command(inner, run.__name__, run, resumes=run is train) for run in (train, evaluate)
    )
    training.add_argument(
        "config", metavar="CONFIG", help=f"a YAML file, or one of {', '.join(yaml_layers.built_in(SHIPPED))}"
    )
    options.add_out(training, "RUN", "the run folder")
    options.add_overrides(training)
    evaluating.add_argument("run", type=user_path, metavar="RUN", help="a run folder or a saved model")
    evaluating.add_argument("--split", choices=["train", "val", "test"], default="test", help="default: %(default)s")
    evaluating.add_argument("--corrupt", choices=CORRUPTIONS, help="test robustness: change every sample so")
    options.add_json(evaluating)
    for parser in (training, evaluating):
        parser.add_argument("--data", type=user_path, required=True, metavar="ROOT", help="the dataset, as published")
        options.add_precision(parser)


def require_extra() -> None:
    if not all(map(find_spec, ("spikingjelly", "pycocotools", "aedat"))):
        raise UserError('Event models need the events extra. In the project\'s folder: pip install ".[events]"')


def is_config(name: str) -> bool:
    """Whether this names a config for events, and not one for video."""
    path = user_path(name)
    return name in yaml_layers.built_in(SHIPPED) or (
        path.suffix in (".yaml", ".yml") and path.is_file() and "data" in yaml_layers.read_yaml(path)
    )


def train(arguments: Namespace) -> None:
    """train a spiking model; the same command resumes it"""
    require_extra()
    config = load_config(arguments.config, arguments.overrides)

    from road_aar.events import training

    training.train(config, arguments.data, arguments.out, arguments.precision)
    say(
        f"Wrote {model_file(arguments.out)}",
        f"Next: {command('events', 'evaluate', arguments.out, '--data', arguments.data)}",
    )


def evaluate(arguments: Namespace) -> None:
    """score a spiking model: accuracy, or Gen1's mAP"""
    require_extra()

    from road_aar.events import evaluation

    result = evaluation.evaluate(arguments.run, arguments.data, arguments.split, arguments.corrupt, arguments.precision)
    if arguments.json:
        return say(json.dumps(result))
    scores = {name: value for name, value in result.items() if isinstance(value, float)}
    changed = f", corrupted by {arguments.corrupt}" if arguments.corrupt else ""
    basis = f"{result['samples']} {result['split']} samples in the format of {result['dataset']}{changed}."
    say(table([list(scores), list(scores.values())]), basis, *caveats(result))


def preview(arguments: Namespace) -> None:
    require_extra()

    from road_aar.events.preview import write_preview

    write_preview(load_config(arguments.config, arguments.overrides), arguments.data, arguments.clips, arguments.out)
