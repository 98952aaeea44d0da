"""The `road-aar import-checkpoint` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import command, say
from road_aar.config.video import TRAINABLE_SPLITS
from road_aar.storage import outputs
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    """Add the `import-checkpoint` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "import-checkpoint", import_checkpoint)
    parser.add_argument("file", type=user_path, metavar="FILE", help="an official Action-slot checkpoint for TACO")
    options.add_out(parser, "MODEL", "the .safetensors file to write")
    parser.add_argument(
        "--trained-on",
        nargs="+",
        choices=TRAINABLE_SPLITS,
        default=list(TRAINABLE_SPLITS),
        help="the splits that the checkpoint was trained on, which the file does not record (default: train and "
        "val, as for the published scores)",
    )


def import_checkpoint(arguments: Namespace) -> None:
    """Convert an official Action-slot checkpoint into a road-aar saved model."""
    from road_aar.models.official import import_official

    import_official(arguments.file, options.output_file(arguments, outputs.IMPORTED_MODEL), arguments.trained_on)
    next_command = command("predict", arguments.out, "--data", "TACO", "--split", "test", "--out", "test.npz")
    say(f"Wrote {arguments.out}, as trained on {' and '.join(arguments.trained_on)}.", f"Next: {next_command}")
