"""`evaluate` and `submit`."""

import json
from argparse import Namespace
from typing import Any

from road_aar.cli import options
from road_aar.cli.messages import caveats, say, table
from road_aar.scoring import metrics
from road_aar.scoring.scores import read_scores
from road_aar.scoring.submission import write_submission
from road_aar.taxonomy import AGENTS, ROUTES, Activity


def add_commands(commands: options.Commands) -> None:
    evaluating, submitting = (options.add_command(commands, run.__name__, run) for run in (evaluate, submit))
    for parser in (evaluating, submitting):
        parser.add_argument("scores", type=options.path, metavar="SCORES", help="an .npz scores file")
        options.add_data(parser, split=True, frames=False)
    options.add_json(evaluating)
    options.add_out(submitting, "ZIP", "the zip to write")


def evaluate(arguments: Namespace) -> None:
    """mAP, per agent and per class; needs labels, not frames"""
    result = metrics.evaluate(read_scores(arguments.scores), options.dataset(arguments), arguments.split)
    if arguments.json:
        return say(json.dumps(result))
    rows = [
        ["-".join(route), *(result["AP"].get(Activity(*route, agent).name) for agent in AGENTS)] for route in ROUTES
    ]
    say(table([["AP", *AGENTS], *rows]), "", summary(result))


def summary(result: dict[str, Any]) -> str:
    keys = ["mAP", *(f"mAP@{agent}" for agent in AGENTS)]
    basis = (
        f"{result['clips']} {result['split']} clips, by {result['label_file']} (SHA-256 {result['label_sha256'][:12]})."
    )
    return "\n".join([table([keys, [result[key] for key in keys]]), basis, *caveats(result)])


def submit(arguments: Namespace) -> None:
    """write the challenge's zip; needs the id list only"""
    scores, ids = read_scores(arguments.scores), options.dataset(arguments).ids(arguments.split)
    write_submission(scores, ids, options.output_file(arguments, ".zip"))
    say(
        *caveats(scores.about),
        f"Wrote {arguments.out} with all {len(ids)} {arguments.split} ids, and read it back.",
        "Next: upload it to the challenge's server.",
    )
