"""`road-aar submit`."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say
from road_aar.scoring.metrics import caveats
from road_aar.scoring.scores import read_scores
from road_aar.scoring.submission import write_submission
from road_aar.storage import outputs
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "submit", submit)
    parser.add_argument("scores", type=user_path, metavar="SCORES", help="an .npz scores file")
    options.add_data(parser, split=True, frames=False)
    options.add_out(parser, "ZIP", "the zip to write")


def submit(arguments: Namespace) -> None:
    """write the challenge's zip; needs the id list only"""
    scores, dataset = read_scores(arguments.scores), options.dataset(arguments)
    ids = dataset.ids(arguments.split)
    write_submission(scores, ids, dataset.label_space.classes, options.output_file(arguments, outputs.SUBMISSION))
    say(
        *caveats(scores.about),
        f"Wrote {arguments.out} with all {len(ids)} {arguments.split} ids, and read it back.",
        "Next: upload it to the challenge's server.",
    )
