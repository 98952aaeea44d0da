"""The `road-aar preview` command."""

from argparse import Namespace

from road_aar.cli import events, options
from road_aar.cli.messages import say
from road_aar.config.loading import load_config
from road_aar.errors import UserError, listing
from road_aar.storage import outputs

_VIDEO_OPTIONS = ("splits", "fold", "labels", "dataset", "dataset_setting", "skip_missing")


def add_command(commands: options.Commands) -> None:
    """Add the `preview` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "preview", preview)
    parser.add_argument(
        "config",
        metavar="CONFIG",
        help="the config whose augmentation is shown: any that `train` or `events train` accepts",
    )
    options.add_data(parser)
    parser.add_argument(
        "--clips",
        type=int,
        choices=range(1, 33),
        default=6,
        metavar="N",
        help="the number of clips to show, from 1 to 32 (default: %(default)s)",
    )
    options.add_out(parser, "FILE", "the .png, .gif or .mp4 file to write")
    options.add_overrides(parser)


def preview(arguments: Namespace) -> None:
    """Write a picture or video of training clips before and after augmentation, with their labels."""
    out = options.output_file(arguments, outputs.PREVIEW)
    if events.is_event_config(arguments.config):
        if given := [name for name in _VIDEO_OPTIONS if getattr(arguments, name)]:
            flags = listing([f"--{name.replace('_', '-')}" for name in given])
            raise UserError(f"{arguments.config} is a config for event cameras, whose datasets take no {flags}.")
        events.preview(arguments)
    else:
        from road_aar.report.preview import write_preview

        dataset = options.dataset_from_arguments(arguments)
        write_preview(
            load_config(arguments.config, arguments.overrides, dataset.settings), dataset, arguments.clips, out
        )
    say(f"Wrote {out}", "Next: open it. train.seed=1 shows other clips.")
