"""The `road-aar submit` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say
from road_aar.scoring.metrics import caveats
from road_aar.scoring.scores import read_scores
from road_aar.scoring.submission import write_submission
from road_aar.storage import outputs
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    """Add the `submit` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "submit", submit)
    parser.add_argument(
        "scores", type=user_path, metavar="SCORES", help="the .npz scores file that `predict` or `ensemble` wrote"
    )
    options.add_data(parser, split=True, frames=False)
    options.add_out(parser, "ZIP", "the submission zip to write")


def submit(arguments: Namespace) -> None:
    """Convert a scores file into the challenge's submission zip. Only the dataset's list of clip ids is needed."""
    scores, dataset = read_scores(arguments.scores), options.dataset_from_arguments(arguments)
    ids = dataset.ids(arguments.split)
    write_submission(scores, ids, dataset.label_space.classes, options.output_file(arguments, outputs.SUBMISSION))
    say(
        *caveats(scores.about),
        f"Wrote {arguments.out} with all {len(ids)} {arguments.split} ids, and read it back.",
        "Next: upload it to the challenge's server.",
    )
