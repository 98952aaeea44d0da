"""The `road-aar evaluate` command."""

import json
import logging
from argparse import Namespace
from typing import Any

from road_aar.cli import options
from road_aar.cli.messages import duration, folds_summary, metrics_summary, published_summary, say, table
from road_aar.errors import UserError, counted
from road_aar.labels.factors import factors_of
from road_aar.labels.space import LabelSpace
from road_aar.scoring.evaluation import beside_published, compare_scores, evaluate_folds
from road_aar.scoring.metrics import caveats
from road_aar.scoring.scores import read_scores
from road_aar.storage.files import user_path

log = logging.getLogger(__name__)

_FEW_EVENTS = 30  # With fewer labelled events than this, the output warns that the metrics are unreliable.


def add_command(commands: options.Commands) -> None:
    """Add the `evaluate` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "evaluate", evaluate)
    parser.add_argument(
        "scores",
        type=user_path,
        nargs="+",
        metavar="SCORES",
        help="one or more .npz scores files, which are compared with the first; for OATS without --fold, one file "
        "for each fold. Or else one or more index folders that `scan` wrote",
    )
    options.add_data(parser, split=True, frames=False)
    formats = parser.add_mutually_exclusive_group()
    options.add_json(formats)
    formats.add_argument(
        "--csv", action="store_true", help="print each class's AP as CSV, with nothing else on stdout (not for indexes)"
    )
    index_options = parser.add_argument_group(
        "options for indexes, which are evaluated against labelled events in time"
    )
    options.add_threshold(index_options)
    index_options.add_argument(
        "--whole",
        action="store_true",
        help="treat each recording as fully labelled, so that no activity happens outside its rows in the CSV "
        "(default: evaluate only the time that the rows cover)",
    )


def evaluate(arguments: Namespace) -> None:
    """Print the mAP and per-class AP of a scores file, compare several files, or print an index's event AP."""
    if any(path.is_dir() for path in arguments.scores):
        if arguments.csv:
            raise UserError("--csv is for scores files. For an index, --json has each class's AP.")
        return _evaluate_indexes(arguments)
    if arguments.whole or arguments.threshold is not None:
        raise UserError("--whole and --threshold are for an index that `scan` wrote, and not for a scores file.")
    files = [read_scores(path) for path in arguments.scores]
    if folds := options.arguments_by_fold(arguments):
        result = evaluate_folds(
            files, {fold: options.dataset_from_arguments(each) for fold, each in folds.items()}, arguments.split
        )
        if arguments.csv:
            return _print_csv({f"AP {fold}": each for fold, each in result["folds"].items()}, {})
        return say(json.dumps(result) if arguments.json else folds_summary(result))
    dataset = options.dataset_from_arguments(arguments)
    results = compare_scores(files, dataset, arguments.split)
    result = results[0]
    if arguments.json:
        return say(json.dumps(results if len(results) > 1 else result))
    if arguments.csv:
        labels = dataset.labels(arguments.split, dataset.labelled_ids(arguments.split)).of(list(result["AP"]))
        columns = {f"AP {each['file']}": each for each in results} if len(results) > 1 else {"AP": result}
        return _print_csv(columns, dict(zip(result["AP"], labels.sum(0).tolist(), strict=True)))
    published = published_summary(beside_published(results, dataset, arguments.split))
    if len(results) > 1:
        return say(_comparison_table(results), *published)
    interval = f"95% interval of the mAP: {_format_interval(result['interval'])}."
    say(*_per_class_tables(result["AP"], dataset.label_space), metrics_summary(result), interval, *published)


def _print_csv(results_by_column: dict[str, dict[str, Any]], positives: dict[str, int]) -> None:
    """Print a CSV with a row for each class and an AP column for each result, and log the results' caveats.

    `results_by_column` maps each column's heading to a result's metrics. `positives` maps each class to its number
    of positive clips, and adds a last column unless it is empty.
    """
    from road_aar.scoring.tables import as_csv

    results = list(results_by_column.values())
    rows = [[name, *(each["AP"].get(name) for each in results)] for name in results[0]["AP"]]
    header = ["class", *results_by_column]
    if positives:
        header.append("positives")
        rows = [[*row, positives[row[0]]] for row in rows]
    say(as_csv([header, *rows]).removesuffix("\n"))
    for line in dict.fromkeys(line for each in results for line in caveats(each)):
        log.info(line)


def _evaluate_indexes(arguments: Namespace) -> None:
    """Print the event AP and false alarms of each index in `arguments.scores`, and per class if there is only one."""
    from road_aar.archive.evaluation import evaluate_events
    from road_aar.archive.index import Index

    indexes, dataset = list(map(Index.open, arguments.scores)), options.dataset_from_arguments(arguments)
    choices = {"threshold": arguments.threshold, "whole": arguments.whole}
    results = [evaluate_events(index, dataset, arguments.split, **choices) for index in indexes]
    first = results[0]
    if arguments.json:
        return say(json.dumps(results if len(results) > 1 else first))
    rows = [(each["index"], each) for each in results]
    if len(results) == 1:
        rows = [*(pair for pair in first["classes"].items() if pair[1]["events"] or pair[1]["false_alarms"]), *rows]
    keys = [*(key for key in first if "@" in key), "events", "found", "false_alarms"]
    header = ["", *(key.replace("_", " ") for key in keys), "per hour"]
    cells = [[name, *map(each.get, keys), f"{each['false_alarms_per_hour']:.1f}"] for name, each in rows]
    basis = f"Over {duration(3600 * first['hours'])} of {counted(first['recordings'], f'{arguments.split} recording')}."
    hint = "" if arguments.whole else " If nothing happens outside their rows, add --whole."
    notes = [f"{each['index']}: its model trained on some of this footage." for each in results if not each["held_out"]]
    if first["events"] < _FEW_EVENTS:
        notes.append(f"With only {counted(first['events'], 'event')}, these figures say little. Label more.")
    if first["synthetic"]:
        notes.append("The footage is synthetic.")
    say(table([header, *cells]), basis + hint, *notes)


def _per_class_tables(ap_by_class: dict[str, float | None], label_space: LabelSpace) -> list[str]:
    """Format each class's AP as up to two text tables.

    The first is a grid of the atomic activities, by route and agent, and the second lists the custom classes. A
    table that would have no rows is left out.
    """
    by_route: dict[str, dict[str, float | None]] = {}
    for name, ap in ap_by_class.items():
        if factors := factors_of(name):
            by_route.setdefault("-".join(factors.route), {})[factors.agent_type] = ap
    agents = list(label_space.classes_by_agent())
    atomic = [[route, *map(row.get, agents)] for route, row in by_route.items()]
    custom = [[name, ap] for name, ap in ap_by_class.items() if not factors_of(name)]
    return [
        table([header, *rows]) + "\n" for header, rows in ((["AP", *agents], atomic), (["class", "AP"], custom)) if rows
    ]


def _format_interval(interval: list[float] | None, sign: str = "") -> str | None:
    """Format an interval as `0.120 to 0.340`, or return None if there is none. `sign="+"` always shows the signs."""
    return f"{interval[0]:{sign}.3f} to {interval[1]:{sign}.3f}" if interval else None


def _comparison_table(results: list[dict[str, Any]]) -> str:
    """Format a table of each scores file's mAP and its difference from the first, with intervals and caveats."""
    rows = [
        [
            each["file"],
            each["mAP"],
            _format_interval(each["interval"]),
            each.get("difference"),
            _format_interval(each.get("difference_interval"), "+"),
        ]
        for each in results
    ]
    scored = sum(each is not None for each in results[0]["AP"].values())
    basis = (
        f"On the {scored} classes that every file scores and that have a positive, over {results[0]['clips']} clips."
    )
    notes = [f"{each['file']}: {line}" for each in results for line in caveats(each)]
    return "\n".join(
        [table([["file", "mAP", "95% interval", "minus the first", "95% interval"], *rows]), basis, *notes]
    )
