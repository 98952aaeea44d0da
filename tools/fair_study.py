"""Compares heads under one protocol: `python -m tools.fair_study CONFIG --data ROOT --out DIR`. See docs/study.md.

Each method gets the same search over learning rates, and trains until its val mAP stops rising. The chosen rates then
train with more seeds, and are scored on the test split, on which nothing is chosen. The same command goes on after an
interruption. Start it once for each core or GPU, and the processes share the runs.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import yaml

from road_aar.cli import options
from road_aar.data.datasets.base import Dataset
from road_aar.pipeline.sweep import Sweep
from road_aar.pipeline.sweep_settings import Setting
from road_aar.report.curves import draw_curves
from road_aar.scoring.tables import as_markdown, table_notes
from road_aar.storage.files import write_bytes
from road_aar.storage.run_folder import best_epoch
from road_aar.training.video.jobs import Job
from tools.running import run_tool
from tools.study_command import dataset_with_val, study_parser, write_and_print

_POLL_SECONDS = 30


class Study:
    """The runs of one study: a search over learning rates for each method, and then more seeds at the best rates."""

    def __init__(self, arguments: argparse.Namespace, dataset: Dataset) -> None:
        self.arguments, self.dataset = arguments, dataset
        self.plan = yaml.safe_load(arguments.plan.read_bytes())
        self.rates: list[float] = self.plan["rates"]

    def sweep(self, settings: Sequence[Setting], seeds: int) -> Sweep:
        """Build a sweep of these settings in the study's folder.

        All sweeps share that folder, so the search's run at the chosen rate also serves as the first seed.
        """
        given, overrides = self.arguments, [*self.plan["set"], *self.arguments.overrides]
        return Sweep(given.config, self.dataset, given.out, settings, seeds, overrides, True, given.precision)

    def setting(self, method: str, rate: float) -> Setting:
        """Return the sweep setting that trains one of the plan's methods at a learning rate."""
        return Setting(method, self.plan["methods"][method], {"train.lr": f"{rate:g}"})

    def search(self, method: str) -> tuple[dict[float, float], list[float]]:
        """Return the best val mAP at each rate that has been trained, and the rates to train next.

        The search moves outward from `first_rates`, until the best rate has a worse one on each side.
        """
        maps, wanted = {}, list(self.plan["first_rates"])
        while wanted:
            jobs = dict(zip(wanted, self.sweep([self.setting(method, rate) for rate in wanted], 1).jobs, strict=True))
            if not all(job.finished for job in jobs.values()):
                break
            maps |= {rate: _best_row(job)["val_mAP"] for rate, job in jobs.items()}
            place = self.rates.index(max(maps, key=maps.__getitem__))
            wanted = [rate for rate in self.rates[max(0, place - 1) : place + 2] if rate not in maps]
        return maps, wanted

    def train(self) -> Sweep:
        """Train every run, or wait for other processes to, and return the sweep of the chosen rates."""
        seeds = self.arguments.seeds
        while True:
            searches = {method: self.search(method) for method in self.plan["methods"]}
            wanted = [self.setting(method, rate) for method, (_, rates) in searches.items() for rate in rates]
            chosen = [
                self.setting(name, max(maps, key=maps.get)) for name, (maps, rates) in searches.items() if not rates
            ]
            # A sweep for each setting, so that processes can take them apart.
            sweeps = [*(self.sweep([each], 1) for each in wanted), *(self.sweep([each], seeds) for each in chosen)]
            if not (sweeps := [sweep for sweep in sweeps if sweep.unfinished]) and not wanted:
                return self.sweep(chosen, seeds)
            for sweep in sweeps:
                left = len(sweep.unfinished)
                sweep.train()
                if len(sweep.unfinished) < left:
                    break
            else:
                time.sleep(_POLL_SECONDS)  # other processes have all that is left

    def report(self, final: Sweep) -> str:
        """Score the `final` sweep on the test split, write curves.png, and return the report as Markdown."""
        rows = final.run("test", self.arguments.windows)
        assert rows
        for row, jobs in zip(rows, final.jobs_by_setting, strict=True):
            row["Best epochs"] = ", ".join(str(_best_row(job)["epoch"]) for job in jobs)
            row["Stopped early"] = (
                f"{sum(len(job.run.history()) < job.config.train.epochs for job in jobs)} of {len(jobs)}"
            )
        search = [
            f"- {method}: "
            + ", ".join(f"{value:.3f} at {rate:g}" for rate, value in sorted(self.search(method)[0].items()))
            for method in self.plan["methods"]
        ]
        write_bytes(final.out / "curves.png", draw_curves({job.name: job.run.history() for job in final.jobs}))
        table = as_markdown(rows, ["Best epochs", "Stopped early"])
        return "\n".join([table, *table_notes(rows), "", "The best val mAP at each rate:", "", *search, ""])


def _best_row(job: Job) -> dict:
    """Return the metrics of the job's epoch with the highest val mAP."""
    history = job.run.history()
    return history[best_epoch(history) - 1]


def main() -> None:
    parser = study_parser(
        __doc__, Path(__file__).with_suffix(".yaml"), "gets study.md, curves.png and the files of a sweep"
    )
    options.add_windows(parser)
    options.add_precision(parser)
    arguments = parser.parse_intermixed_args()
    study = Study(arguments, dataset_with_val(arguments))
    study.dataset.label_file("test")  # without test labels, there would be nothing to report on
    final = study.train()
    write_and_print(lambda: study.report(final), arguments.out / "study.md")


if __name__ == "__main__":
    run_tool(main)
