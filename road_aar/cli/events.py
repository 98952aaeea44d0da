"""The commands `road-aar events train` and `road-aar events evaluate`, and `preview` for event data."""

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
from road_aar.storage.model_locations import resolve_model_file


def add_command(commands: options.Commands) -> None:
    """Add the `events` command and its subcommands `train` and `evaluate` to the command line."""
    summary = "Train and evaluate spiking networks on event-camera data, with ShapeAug. Needs the `events` extra."
    group = commands.add_parser("events", help=summary, description=summary)
    subcommands = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    training = options.add_command(subcommands, "train", train, resumes=True)
    evaluating = options.add_command(subcommands, "evaluate", evaluate)
    training.add_argument(
        "config",
        metavar="CONFIG",
        help=f"a YAML file, or the name of a built-in config: {', '.join(yaml_layers.built_in(SHIPPED))}",
    )
    options.add_out(training, "RUN", "the run folder to write models and logs to")
    options.add_overrides(training)
    evaluating.add_argument(
        "run", type=user_path, metavar="RUN", help="the run folder that `events train` wrote, or a saved model from it"
    )
    evaluating.add_argument(
        "--split",
        choices=["train", "val", "test"],
        default="test",
        help="the split to evaluate on (default: %(default)s)",
    )
    evaluating.add_argument(
        "--corrupt",
        choices=CORRUPTIONS,
        help="test robustness by applying this corruption to every sample (default: no corruption)",
    )
    options.add_json(evaluating)
    for parser in (training, evaluating):
        parser.add_argument(
            "--data",
            type=user_path,
            required=True,
            metavar="ROOT",
            help="the folder of the event dataset, in the layout in which it was published",
        )
        options.add_precision(parser)


def require_extra() -> None:
    """Raise `UserError` unless the optional packages of the `events` extra are installed."""
    if not all(map(find_spec, ("spikingjelly", "pycocotools", "aedat"))):
        raise UserError('Event models need the events extra. In the project\'s folder: pip install ".[events]"')


def is_event_config(name: str) -> bool:
    """Return whether `name` is a built-in config or a YAML file for an event model, and not for a video model."""
    path = user_path(name)
    return name in yaml_layers.built_in(SHIPPED) or (
        path.suffix in (".yaml", ".yml") and path.is_file() and "data" in yaml_layers.read_yaml(path)
    )


def train(arguments: Namespace) -> None:
    """Train a spiking network on an event dataset. Run the same command again to resume."""
    require_extra()
    config = load_config(arguments.config, arguments.overrides)

    from road_aar.events import training

    training.train(config, arguments.data, arguments.out, arguments.precision)
    say(
        f"Wrote {resolve_model_file(arguments.out)}",
        f"Next: {command('events', 'evaluate', arguments.out, '--data', arguments.data)}",
    )


def evaluate(arguments: Namespace) -> None:
    """Print a spiking network's accuracy on a split, or its detection mAP for Gen1."""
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
    """Write the output of `road-aar preview` for an event config: samples before and after augmentation."""
    require_extra()

    from road_aar.events.preview import write_preview

    write_preview(load_config(arguments.config, arguments.overrides), arguments.data, arguments.clips, arguments.out)
