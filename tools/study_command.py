"""The command line that `tools.fair_study` and `tools.ablations` share."""

import argparse
from collections.abc import Callable
from pathlib import Path

from road_aar.cli import options
from road_aar.data.datasets.base import Dataset
from road_aar.pipeline.task_locks import task_lock
from road_aar.storage.files import write_bytes
from tools.val_from_train import ValFromTrain


def study_parser(description: str | None, default_plan: Path, out_help: str) -> argparse.ArgumentParser:
    """Return a parser of a study's config, dataset, output folder, plan, number of seeds and overrides."""
    parser = argparse.ArgumentParser(description=description)
    options.add_config(parser)
    options.add_data(parser)
    options.add_out(parser, "DIR", out_help)
    parser.add_argument("--plan", type=Path, default=default_plan, help="the YAML file that says what to train")
    parser.add_argument("--seeds", type=int, default=3)
    options.add_overrides(parser)
    return parser


def dataset_with_val(arguments: argparse.Namespace) -> Dataset:
    """Open the dataset of `--data`. If it has no val split, some of its train clips become one."""
    dataset = options.dataset_from_arguments(arguments)
    return dataset if dataset.has_split("val") else ValFromTrain(dataset)


def write_and_print(report: Callable[[], str], path: Path) -> None:
    """Write the text that `report` returns to `path`, and print it. Processes that share the folder take turns."""
    with task_lock("the study's report", path.parent, wait=True):
        write_bytes(path, (text := report()).encode())
    print(text)
