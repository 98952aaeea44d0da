"""Command-line options that several commands share, and functions that interpret their parsed values."""

import argparse
from collections.abc import Callable
from pathlib import Path

from road_aar.data.datasets.base import SPLITS, Dataset
from road_aar.data.datasets.oats import FOLDS, is_oats
from road_aar.data.datasets.opening import open_dataset
from road_aar.data.datasets.published_files import TACO_LABEL_RELEASES
from road_aar.ensemble.recipe import Recipe, load_recipe
from road_aar.inference.views import OCCLUSIONS
from road_aar.runtime import PRECISIONS
from road_aar.storage.files import user_path
from road_aar.storage.outputs import OutputKind, require_replaceable

type Commands = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None], *, resumes: bool = False
) -> argparse.ArgumentParser:
    """Add the subcommand `name`, which calls `run` with the parsed arguments, and return its parser.

    The docstring of `run` becomes the command's help text, and every command gets `--plugin`. Set `resumes` if the
    command saves its progress, so that the message after Ctrl-C tells the user to run it again.
    """
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
    parser.set_defaults(command=run, resumes=resumes)
    parser.add_argument(
        "--plugin",
        action="append",
        default=[],
        metavar="FILE",
        help="import this Python file first, to register your own head, backbone, loss, augmentation or dataset. "
        "May be repeated",
    )
    return parser


def add_data(
    parser: argparse.ArgumentParser, *, split: bool = False, frames: bool = True, required: bool = True
) -> None:
    """Add `--data` and the other options that say how to open a dataset.

    `split` adds a required `--split`. `frames` adds `--skip-missing`, for commands that read the clips' frames.
    `required` says whether `--data` must be given.
    """
    parser.add_argument(
        "--data",
        type=user_path,
        required=required,
        metavar="ROOT",
        help="the dataset: the folder of TACO, nuScenes or OATS, or a CSV that lists your own clips",
    )
    parser.add_argument(
        "--splits",
        type=user_path,
        metavar="DIR",
        help="the folder that holds the dataset's split and label files (default: look in ROOT)",
    )
    parser.add_argument(
        "--fold", choices=FOLDS, help="for OATS: the fold to use as the test split; the other two are the train split"
    )
    parser.add_argument(
        "--labels",
        choices=TACO_LABEL_RELEASES,
        help="for TACO: download and use this later release of the labels, which also labels the test split",
    )
    parser.add_argument(
        "--dataset",
        metavar="NAME",
        help="read ROOT with the dataset that is registered under this name, such as a plug-in's (default: detect "
        "the kind of dataset from ROOT)",
    )
    parser.add_argument(
        "--dataset-setting",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a setting to pass to the plug-in that --dataset names. May be repeated",
    )
    if split:
        parser.add_argument("--split", choices=SPLITS, required=True, help="the split of the dataset to use")
    if frames:
        parser.add_argument(
            "--skip-missing",
            action="store_true",
            help="do not fail on clips that have no frames: leave them out of training, and give them each class's "
            "training frequency as their score",
        )


def add_recipe(parser: argparse.ArgumentParser, *, runs: bool = False, split: bool = False) -> argparse.ArgumentParser:
    """Add the RECIPE argument, the dataset options, `--precision` and the overrides, and return `parser`.

    `runs` adds a required `--runs`, and `split` adds a required `--split`.
    """
    parser.add_argument(
        "recipe",
        metavar="RECIPE",
        help="the ensemble recipe: the name of a built-in one, such as paper or demo, or a YAML file",
    )
    if runs:
        parser.add_argument(
            "--runs",
            type=user_path,
            required=True,
            metavar="DIR",
            help="the folder that holds the run folders of the recipe's trained members, such as out/runs",
        )
    add_data(parser, split=split)
    add_precision(parser)
    add_overrides(parser)
    return parser


def add_config(parser: argparse.ArgumentParser) -> None:
    """Add the CONFIG argument, which names a video model's config or a saved model to fine-tune."""
    parser.add_argument(
        "config",
        metavar="CONFIG",
        help="the model's config: the name of a built-in one, such as x3d_m, or a YAML file; or a saved model or "
        "run folder to fine-tune",
    )


def add_windows(parser: argparse.ArgumentParser) -> None:
    """Add `--windows`, which says how many of a clip's windows are scored and averaged."""
    parser.add_argument(
        "--windows",
        default="all",
        metavar="N",
        help="which of a clip's windows to score and average: `all`, `middle`, or a number of evenly spaced ones "
        "(default: %(default)s)",
    )


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add the MODEL argument, which names a single trained model."""
    parser.add_argument(
        "model",
        type=user_path,
        metavar="MODEL",
        help="a saved model, a run folder (its last saved epoch is used), or hf://owner/name for a model on the "
        "Hugging Face hub",
    )


def recipe_and_dataset(arguments: argparse.Namespace) -> tuple[Recipe, Dataset]:
    """Open the dataset that the arguments name, load their recipe for it with the overrides, and return both."""
    opened = dataset_from_arguments(arguments)
    return load_recipe(arguments.recipe, arguments.overrides, opened.settings), opened


def add_out(parser: argparse.ArgumentParser, metavar: str, help: str) -> None:
    """Add the required `--out` path, with this placeholder and help text."""
    parser.add_argument("--out", type=user_path, required=True, metavar=metavar, help=help)


def add_precision(parser: argparse.ArgumentParser) -> None:
    """Add `--precision`, which chooses the floating-point precision that models run in."""
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="the floating-point precision to run models in; auto takes the fastest that the hardware supports "
        "natively (default: %(default)s)",
    )


def add_model_and_footage(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `recognize` and `scan` share: the model, the videos, and how to read and score them."""
    add = parser.add_argument
    add(
        "model",
        type=user_path,
        metavar="MODEL",
        help="the built-in model `tracks`, a saved model, a run folder, hf://owner/name, the output folder of "
        "`road-aar run` (its ensemble is used), or a recipe together with --runs",
    )
    add(
        "videos",
        type=user_path,
        nargs="+",
        metavar="VIDEO",
        help="the footage: video files, folders of numbered frames, or folders that hold either at any depth",
    )
    add(
        "--runs",
        type=user_path,
        metavar="DIR",
        help="if MODEL is a recipe: the folder that holds its members' run folders",
    )
    add(
        "--segment",
        type=float,
        metavar="SECONDS",
        help="the length of the overlapping segments in which footage is scored (default: the length that is "
        "stored with the model, which follows its training clips)",
    )
    add(
        "--fps",
        type=float,
        help="the frame rate of frame folders; videos state their own (default: the frame rate of the model's "
        "training clips)",
    )
    add_crop(parser)
    add_precision(parser)


def add_crop(parser: argparse.ArgumentParser) -> None:
    """Add `--crop`, which cuts the edges off each frame."""
    parser.add_argument(
        "--crop",
        metavar="SIDES",
        help="cut the edges off each frame, to remove a bonnet or a burned-in clock: for example "
        "bottom=20%%,top=5%%, or `none` (default: the crop that is stored with the model or config)",
    )


def add_query_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `recognize` and `search` share: `--find`, `--threshold`, and `--json` or `--csv`."""
    parser.add_argument(
        "--find",
        action="append",
        default=[],
        metavar="PATTERN",
        help="report only the activities that match this pattern, such as '*:K', with the highest scores first. "
        "May be repeated (default: all activities)",
    )
    add_threshold(parser)
    formats = parser.add_mutually_exclusive_group()
    add_json(formats)
    formats.add_argument("--csv", action="store_true", help="print the results as CSV, with nothing else on stdout")


def add_threshold(parser: argparse._ActionsContainer) -> None:
    """Add `--threshold`, which replaces the model's per-class decision thresholds with one value."""
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="the score, from 0 to 1, at which any activity counts as detected (default: the model's own threshold "
        "for each class)",
    )


def add_occlude(parser: argparse.ArgumentParser) -> None:
    """Add `--occlude`, which covers parts of every clip to test a model's robustness."""
    parser.add_argument(
        "--occlude",
        choices=OCCLUSIONS,
        help="test robustness by covering parts of every clip with this kind of occluder (default: no occlusion)",
    )


def add_overrides(parser: argparse.ArgumentParser) -> None:
    """Add the positional `key=value` arguments, which override settings of the config or recipe."""
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="key=value",
        help="settings that override those of the config or recipe, such as train.epochs=10",
    )


def add_json(parser: argparse._ActionsContainer) -> None:
    """Add the `--json` flag, which switches the command's output to JSON."""
    parser.add_argument("--json", action="store_true", help="print the results as JSON, with nothing else on stdout")


def dataset_from_arguments(arguments: argparse.Namespace) -> Dataset:
    """Open the dataset that the options from `add_data` describe."""
    return open_dataset(
        arguments.data,
        arguments.splits,
        fold=arguments.fold,
        label_release=arguments.labels,
        skip_missing=getattr(arguments, "skip_missing", False),
        kind=arguments.dataset,
        settings=arguments.dataset_setting,
    )


def arguments_by_fold(arguments: argparse.Namespace) -> dict[str, argparse.Namespace]:
    """Return a copy of the arguments for each OATS fold, with `fold` set, keyed by the fold's name.

    The result is empty if the dataset is not OATS, or if `--fold` already chooses one fold.
    """
    if arguments.fold or arguments.dataset not in (None, "oats") or not is_oats(arguments.data):
        return {}
    return {fold: argparse.Namespace(**vars(arguments) | {"fold": fold}) for fold in FOLDS}


def output_file(arguments: argparse.Namespace, kind: OutputKind, option: str = "out") -> Path:
    """Return the output path that the argument `option` holds, after checking that it is safe to write.

    Raise `UserError` if an existing file there is not of this `kind`, or is an input of the command. Any other
    argument, and the value of any override, counts as a possible input.
    """
    values = [value for name, value in vars(arguments).items() if name != option]
    given = [each for value in values for each in (value if isinstance(value, list) else [value])]
    inputs = [user_path(each) for each in given if isinstance(each, Path | str)]
    inputs += [user_path(setting.partition("=")[2]) for setting in arguments.overrides]
    return require_replaceable(getattr(arguments, option), kind, inputs)
