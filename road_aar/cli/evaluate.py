"""`road-aar evaluate`."""

import json
from argparse import Namespace
from typing import Any

from road_aar.cli import options
from road_aar.cli.messages import folds_summary, metrics_summary, say, table
from road_aar.labels.factors import factors_of
from road_aar.labels.space import LabelSpace
from road_aar.scoring.evaluation import compare, evaluate_folds
from road_aar.scoring.metrics import caveats
from road_aar.scoring.scores import read_scores
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "evaluate", evaluate)
    parser.add_argument(
        "scores",
        type=user_path,
        nargs="+",
        metavar="SCORES",
        help="one or more .npz files; for OATS without --fold, one of each fold",
    )
    options.add_data(parser, split=True, frames=False)
    options.add_json(parser)


def evaluate(arguments: Namespace) -> None:
    """mAP, per agent and per class, or a comparison of several files; needs labels, not frames"""
    files = [read_scores(path) for path in arguments.scores]
    if folds := options.for_each_fold(arguments):
        result = evaluate_folds(files, {fold: options.dataset(each) for fold, each in folds.items()}, arguments.split)
        return say(json.dumps(result) if arguments.json else folds_summary(result))
    dataset = options.dataset(arguments)
    results = compare(files, dataset, arguments.split)
    result = results[0]
    if arguments.json:
        return say(json.dumps(results if len(results) > 1 else result))
    if len(results) > 1:
        return say(_comparison(results))
    interval = f"95% interval of the mAP: {_span(result['interval'])}."
    say(*_tables_of_classes(result["AP"], dataset.label_space), metrics_summary(result), interval)


def _tables_of_classes(precisions: dict[str, float | None], label_space: LabelSpace) -> list[str]:
    """Atomic activities by route and agent, and custom classes in a list."""
    by_route: dict[str, dict[str, float | None]] = {}
    for name, precision in precisions.items():
        if factors := factors_of(name):
            by_route.setdefault("-".join(factors.route), {})[factors.agent] = precision
    agents = list(label_space.classes_by_agent())
    atomic = [[route, *map(row.get, agents)] for route, row in by_route.items()]
    custom = [[name, precision] for name, precision in precisions.items() if not factors_of(name)]
    return [
        table([header, *rows]) + "\n" for header, rows in ((["AP", *agents], atomic), (["class", "AP"], custom)) if rows
    ]


def _span(interval: list[float] | None, sign: str = "") -> str | None:
    return f"{interval[0]:{sign}.3f} to {interval[1]:{sign}.3f}" if interval else None


def _comparison(results: list[dict[str, Any]]) -> str:
    rows = [
        [
            each["file"],
            each["mAP"],
            _span(each["interval"]),
            each.get("difference"),
            _span(each.get("difference_interval"), "+"),
        ]
        for each in results
    ]
    basis = f"On the {len(results[0]['AP'])} classes that all have, over {results[0]['clips']} clips."
    notes = [f"{each['file']}: {line}" for each in results for line in caveats(each)]
    return "\n".join(
        [table([["file", "mAP", "95% interval", "minus the first", "95% interval"], *rows]), basis, *notes]
    )
