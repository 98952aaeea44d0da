"""Measures each part of a recipe: `python -m tools.ablations CONFIG --data ROOT --out DIR`. See docs/study.md.

It trains a sweep of single models, an ensemble and its student, and scores them on the val split, since recipes are
chosen from these tables. The same command resumes. Processes that are started side by side share the work.
"""

import argparse
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import yaml

from road_aar.config import yaml_layers
from road_aar.config.loading import load_config
from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.opening import open_dataset
from road_aar.ensemble.distillation import distill, student_config
from road_aar.ensemble.members import training_jobs
from road_aar.ensemble.recipe import Recipe, load_recipe
from road_aar.pipeline.run import train_members, train_one
from road_aar.pipeline.sweep import Sweep
from road_aar.pipeline.sweep_settings import sweep_settings
from road_aar.pipeline.task_locks import do_free_tasks, task_lock
from road_aar.storage.files import write_bytes
from tools.ablation_tables import AblationTables
from tools.running import run_tool
from tools.study_command import dataset_with_val, study_parser, write_and_print


class Ablations:
    """The models of one study, and the folders that they train in."""

    def __init__(self, arguments: argparse.Namespace, dataset: Dataset) -> None:
        self.arguments, self.dataset, self.out = arguments, dataset, arguments.out
        self.plan, self.seeds = yaml.safe_load(arguments.plan.read_bytes()), range(arguments.seeds)

    def sweep(self, names: list[str]) -> Sweep:
        """Build the sweep of these rows of the plan's `single_models`."""
        rows = {name: yaml_layers.merged(self.plan["set"], self.plan["single_models"][name]) for name in names}
        given, settings = self.arguments, sweep_settings([], rows)
        return Sweep(given.config, self.dataset, self.out / "single", settings, given.seeds, given.overrides)

    def recipe(self, seed: int) -> Recipe:
        """Load the ensemble's recipe, with this training seed."""
        overrides = [f"train.seed={seed}", *self.arguments.overrides]
        return load_recipe(str(self._recipe_file), overrides, self.dataset.settings)

    @cached_property
    def _recipe_file(self) -> Path:
        """Write the recipe: every branch at the config's length, and a standard model at twice that length."""
        config = self.arguments.config
        length = load_config(config, self.arguments.overrides).input.frames
        family = {
            "config": str(Path(config).resolve()) if Path(config).exists() else config,
            "set": self.plan["set"],
            "lengths": [length, 2 * length],
            "branches": ["all"],
        }
        weights = {f"net/*/{2 * length}": 0, f"net/standard/{2 * length}": 1}
        content = {"backbones": {"net": family}, "weights": weights, "student": self.plan["student"]}
        write_bytes(path := self.out / "ensemble.yaml", yaml.safe_dump(content, sort_keys=False).encode())
        return path

    def folder(self, name: str, seed: int) -> Path:
        """Return the folder of the `ensemble`, the `distilled` student or its `labels_only` twin for one seed."""
        return self.out / f"{name}-seed{seed}"

    def tasks(self) -> dict[str, Callable[[], None]]:
        """Return the functions that together train every model, by the name of the lock that each needs."""
        tasks = {name: self.sweep([name]).train for name in self.plan["single_models"]}
        for seed in self.seeds:
            tasks[f"ensemble {seed}"] = partial(self._train_ensemble, seed)
        for seed in self.seeds:
            tasks[f"distilled {seed}"] = partial(self._train_student, seed, with_teachers=True)
            tasks[f"labels_only {seed}"] = partial(self._train_student, seed, with_teachers=False)
        return tasks

    def _train_ensemble(self, seed: int) -> None:
        train_members(training_jobs(self.recipe(seed), self.folder("ensemble", seed)), self.dataset)

    def _train_student(self, seed: int, *, with_teachers: bool) -> None:
        with task_lock(f"ensemble {seed}", self.out, wait=True):
            self._train_ensemble(seed)
        recipe, runs = self.recipe(seed), self.folder("ensemble", seed)
        config = student_config(recipe, runs, self.dataset)
        if not with_teachers:
            train_one(config, self.dataset, self.folder("labels_only", seed))
            return
        unlabelled = open_dataset(self.arguments.unlabelled).clips("train") if self.arguments.unlabelled else []
        # With more clips, fewer epochs make as many steps as the twin takes.
        epochs = round(config.train.epochs / (1 + len(unlabelled) / len(self.dataset.clips("train"))))
        recipe.student["train"]["epochs"] = max(1, epochs)
        distill(recipe, runs, self.dataset, self.folder("distilled", seed), unlabelled)


def main() -> None:
    parser = study_parser(__doc__, Path(__file__).with_suffix(".yaml"), "gets ablations.md and the run folders")
    parser.add_argument("--unlabelled", type=Path, help="a dataset whose train clips the student sees without labels")
    arguments = parser.parse_intermixed_args()
    study = Ablations(arguments, dataset_with_val(arguments))
    tasks = study.tasks()
    do_free_tasks(tasks, study.out)
    for name, task in tasks.items():  # wait for those that other processes took
        with task_lock(name, study.out, wait=True):
            task()
    write_and_print(AblationTables(study).markdown, study.out / "ablations.md")


if __name__ == "__main__":
    run_tool(main)
