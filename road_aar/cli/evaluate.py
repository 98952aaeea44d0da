"""`road-aar evaluate`."""

import json
from argparse import Namespace
from typing import Any

from road_aar.cli import options
from road_aar.cli.messages import say, table
from road_aar.labels.atomic_activities import AGENTS, ROUTES, Activity
from road_aar.scoring.intervals import compare
from road_aar.scoring.metrics import caveats
from road_aar.scoring.scores import read_scores
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "evaluate", evaluate)
    parser.add_argument("scores", type=user_path, nargs="+", metavar="SCORES", help="one or more .npz files")
    options.add_data(parser, split=True, frames=False)
    options.add_json(parser)


def evaluate(arguments: Namespace) -> None:
    """mAP, per agent and per class, or a comparison of several files; needs labels, not frames"""
    results = compare([read_scores(path) for path in arguments.scores], options.dataset(arguments), arguments.split)
    result = results[0]
    if arguments.json:
        return say(json.dumps(results if len(results) > 1 else result))
    if len(results) > 1:
        return say(_comparison(results))
    rows = [
        ["-".join(route), *(result["AP"].get(Activity(*route, agent).name) for agent in AGENTS)] for route in ROUTES
    ]
    say(table([["AP", *AGENTS], *rows]), "", summary(result), f"95% interval of the mAP: {_span(result['interval'])}.")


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


def summary(result: dict[str, Any]) -> str:
    keys = ["mAP", *(f"mAP@{agent}" for agent in AGENTS)]
    basis = (
        f"{result['clips']} {result['split']} clips, by {result['label_file']} (SHA-256 {result['label_sha256'][:12]})."
    )
    return "\n".join([table([keys, [result[key] for key in keys]]), basis, *caveats(result)])
