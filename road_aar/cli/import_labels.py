"""`road-aar import-labels`."""

import logging
from argparse import Namespace
from collections import Counter

from road_aar.cli import options
from road_aar.cli.messages import command, say
from road_aar.errors import UserError
from road_aar.storage.files import user_path

log = logging.getLogger(__name__)


def add_command(commands: options.Commands) -> None:
    parser = options.add_command(commands, "import-labels", import_labels)
    parser.add_argument(
        "exports", type=user_path, nargs="+", metavar="EXPORT", help="Label Studio's JSON; of two, the later wins"
    )
    options.add_out(parser, "CSV", "the list of clips to write")
    parser.add_argument(
        "--val", type=float, default=0.25, metavar="SHARE", help="of the recordings, for val (default: %(default)s)"
    )


def import_labels(arguments: Namespace) -> None:
    """turn Label Studio's export of `search --label-studio` tasks into a CSV for `train`"""
    from road_aar.archive.label_studio import read_export, write_clips

    if not 0 <= arguments.val <= 1:
        raise UserError(f"--val is {arguments.val}, but must be from 0 to 1.")
    # Of two labels for one clip, the later counts.
    clips = {clip[:3]: clip for path in arguments.exports for clip in read_export(path, arguments.val)}.values()
    write_clips(list(clips), arguments.out)
    counts = Counter(clip.split for clip in clips)
    for split in ("train", "val"):
        if not counts[split] and 0 < arguments.val < 1:
            log.warning("No recording fell to %s. Label moments of more recordings, or change --val.", split)
    following = command("train", "MODEL", "--data", arguments.out, "--out", "tuned")
    say(f"Wrote {arguments.out}, with {counts['train']} train and {counts['val']} val clips.", f"Next: {following}")
