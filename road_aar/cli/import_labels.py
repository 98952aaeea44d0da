"""The `road-aar import-labels` command."""

import logging
from argparse import Namespace
from collections import Counter

from road_aar.cli import options
from road_aar.cli.messages import command, say
from road_aar.errors import UserError
from road_aar.storage.files import user_path

log = logging.getLogger(__name__)


def add_command(commands: options.Commands) -> None:
    """Add the `import-labels` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "import-labels", import_labels)
    parser.add_argument(
        "exports",
        type=user_path,
        nargs="+",
        metavar="EXPORT",
        help="one or more JSON exports from Label Studio; if several label the same clip, the one that is listed "
        "last wins",
    )
    options.add_out(parser, "CSV", "the CSV of labelled clips to write, for use as --data")
    parser.add_argument(
        "--val",
        type=float,
        default=0.25,
        metavar="SHARE",
        help="the approximate fraction of the recordings to put in the val split; the rest go to train (default: "
        "%(default)s)",
    )


def import_labels(arguments: Namespace) -> None:
    """Convert Label Studio's export of `search --label-studio` tasks into a CSV to train on."""
    from road_aar.archive.label_import import read_export, write_clips

    if not 0 <= arguments.val <= 1:
        raise UserError(f"--val is {arguments.val}, but must be from 0 to 1.")
    # A clip is identified by its path, start and end. If it is labelled twice, the later label wins.
    clips = {
        (clip.path, clip.start, clip.end): clip
        for path in arguments.exports
        for clip in read_export(path, arguments.val)
    }.values()
    write_clips(list(clips), arguments.out)
    counts = Counter(clip.split for clip in clips)
    for split in ("train", "val"):
        if not counts[split] and 0 < arguments.val < 1:
            log.warning("No recording was assigned to %s. Label moments of more recordings, or change --val.", split)
    next_command = command("train", "MODEL", "--data", arguments.out, "--out", "tuned")
    say(f"Wrote {arguments.out}, with {counts['train']} train and {counts['val']} val clips.", f"Next: {next_command}")
