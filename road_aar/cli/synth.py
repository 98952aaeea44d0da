"""The `road-aar synth` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import command, say
from road_aar.data.datasets.base import SPLITS
from road_aar.simulation import write_dataset
from road_aar.simulation.videos import write_videos
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    """Add the `synth` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "synth", synth, resumes=True)
    options.add_out(
        parser,
        "ROOT",
        "the folder to write the dataset to. It must be new or empty, unless the same command is being resumed",
    )
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument(
        "--splits",
        type=user_path,
        metavar="DIR",
        help="render the clip ids and labels of the TACO split files in this folder (default: random labels)",
    )
    labels.add_argument(
        "--clips",
        type=int,
        nargs=3,
        default=write_dataset.CLIPS,
        metavar=("TRAIN", "VAL", "TEST"),
        help="the number of clips in each split (default: {} {} {})".format(*write_dataset.CLIPS),
    )
    parser.add_argument(
        "--frames", type=int, default=write_dataset.FRAMES, help="the number of frames per clip (default: %(default)s)"
    )
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        default=write_dataset.SIZE,
        metavar=("H", "W"),
        help="the height and width of the frames, in pixels (default: {} {})".format(*write_dataset.SIZE),
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="the random seed of the labels and the scenes (default: %(default)s)"
    )
    style = parser.add_mutually_exclusive_group()
    style.add_argument(
        "--streets",
        action="store_true",
        help="draw random junctions and traffic as a dashcam sees them (default: a plain crossroads)",
    )
    style.add_argument(
        "--towns",
        type=int,
        nargs="?",
        const=8,
        default=0,
        metavar="N",
        help="like --streets, but with textures and weather. The train split has N towns (8 if N is left out), and "
        "val and test have other towns",
    )
    parser.add_argument(
        "--videos", action="store_true", help="also write the clips as MP4 files, with a CSV that lists them"
    )


def synth(arguments: Namespace) -> None:
    """Render a synthetic dataset of junction scenes, in TACO's folder layout."""
    dataset = write_dataset.synthesise(
        arguments.out,
        splits_folder=arguments.splits,
        clips=tuple(arguments.clips),
        frames=arguments.frames,
        size=tuple(arguments.size),
        seed=arguments.seed,
        streets=arguments.streets,
        towns=arguments.towns,
    )
    data = write_videos(dataset) if arguments.videos else arguments.out
    counts = ", ".join(f"{len(dataset.ids(split))} {split}" for split in SPLITS)
    say(
        f"Wrote synthetic scenes to {arguments.out}: {counts} clips.",
        f"Next: {command('run', 'demo', '--data', data, '--out', 'out')}",
    )
