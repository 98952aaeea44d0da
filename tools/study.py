"""Measures each idea and its cost, on any dataset: `python -m tools.study --data ROOT --out DIR`. See docs/study.md.

The same command goes on where it stopped. Start it once for each core or GPU, and the processes share the work.
"""

import argparse
import fnmatch
import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import yaml
from filelock import FileLock, Timeout

import road_aar
from road_aar.config.loading import load_config
from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.opening import open_dataset
from road_aar.ensemble.distillation import distill, student_config
from road_aar.ensemble.members import training_jobs
from road_aar.ensemble.recipe import Recipe, load_recipe
from road_aar.pipeline.run import train_members, train_one
from road_aar.storage.files import read_json, write_json
from tools.study_tables import Trials, tables

QUIET = ["train.validate_every=1000", "train.keep_every=1000"]  # validation is not part of a method's cost
clock = time.perf_counter if torch.cuda.is_available() else time.process_time


def recipe_of(plan: dict, name: str, seed: int, *settings: str) -> Recipe:
    return load_recipe(plan["recipes"][name]["recipe"], [*QUIET, f"train.seed={seed}", *settings, *plan["overrides"]])


def work(plan: dict, dataset: Dataset, out: Path) -> Iterator[tuple[str, Callable[[Path], None]]]:
    """Each trial's name, and what trains it in its folder."""

    def members(name: str, seed: int, folder: Path) -> None:
        train_members(training_jobs(recipe_of(plan, name, seed), folder), dataset)

    def student(entry: dict, seed: int, folder: Path) -> None:
        recipe, runs = recipe_of(plan, "demo", seed, *entry.get("set", [])), out / f"demo-{seed}"
        with FileLock(out / f".demo-{seed}.lock"):
            pass  # another process may still be training the teachers
        config = student_config(recipe, runs, dataset)
        if not entry.get("teachers", True):
            train_one(config, dataset, folder)
            return
        extra = dataset.clips(entry["unlabelled"]) if "unlabelled" in entry else []
        # With more clips, fewer epochs make about as many steps.
        epochs = round(config.train.epochs / (1 + len(extra) / len(dataset.clips("train"))))
        recipe.student["train"]["epochs"] = max(1, epochs)
        distill(recipe, runs, dataset, folder, extra)

    for name, entry in plan["recipes"].items():
        for seed in range(entry["seeds"]):
            yield f"{name}-{seed}", partial(members, name, seed)
    for name, entry in plan["singles"].items():
        for seed in range(entry.get("seeds", 1)):
            settings = [*QUIET, *plan["set"], *entry.get("set", []), f"train.seed={seed}", *plan["overrides"]]
            yield f"{name}-{seed}", partial(train_one, load_config(plan["config"], settings), dataset)
    for name, entry in plan["students"].items():
        for seed in range(entry.get("seeds", 1)):
            yield f"{name}-{seed}", partial(student, entry, seed)


def attempt(name: str, train: Callable[[Path], None], out: Path, *, wait: bool = False) -> None:
    """Train unless it is done or, without `wait`, in hand; and add up the time that it took."""
    record = out / f"{name}.json"
    try:
        lock = FileLock(out / f".{name}.lock").acquire(blocking=wait)
    except Timeout:
        return
    with lock:
        state, start = read_json(record) if record.exists() else {"seconds": 0, "done": False}, clock()
        if not state["done"]:
            try:
                train(out / name)
                state["done"] = True
            finally:
                write_json(record, state | {"seconds": state["seconds"] + clock() - start})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", type=Path)
    parser.add_argument("--report-data", type=Path, help="score on this dataset's val split (default: --data)")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--plan", type=Path, default=Path(__file__).with_suffix(".yaml"))
    parser.add_argument("--only", nargs="*", help="train the trials that fit these patterns, and print no tables")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every model")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    plan = yaml.safe_load(arguments.plan.read_bytes()) | {"overrides": arguments.overrides}
    dataset, out = open_dataset(arguments.data, arguments.splits), arguments.out
    out.mkdir(parents=True, exist_ok=True)
    trials = dict(work(plan, dataset, out))
    for name, train in trials.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.only or ["*"]):
            attempt(name, train, out)
    if not arguments.only:
        for name, train in trials.items():
            attempt(name, train, out, wait=True)
        reported = open_dataset(arguments.report_data) if arguments.report_data else dataset
        with FileLock(out / ".tables.lock"):
            text = tables(Trials(out, list(trials), dataset, reported, partial(recipe_of, plan)), plan)
            (out / "tables.md").write_text(text)
        print(text)


if __name__ == "__main__":
    try:
        main()
    except road_aar.UserError as error:
        raise SystemExit(f"error: {error}") from error
