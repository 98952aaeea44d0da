"""Trains each setting of a sweep with each seed, and writes the table that compares them. See docs/your-idea.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from road_aar.config import yaml_layers
from road_aar.config.loading import build_config, config_layer, parse_overrides, require_plugins_in_use
from road_aar.config.video import Config
from road_aar.data.datasets.base import Dataset
from road_aar.data.windows import checked_sampling
from road_aar.ensemble.score_cache import ScoredModel, cached_scores
from road_aar.errors import UserError, listing
from road_aar.pipeline.run import check_data_and_jobs, splits_read_by
from road_aar.pipeline.sweep_settings import Setting
from road_aar.pipeline.task_locks import do_free_tasks, task_lock
from road_aar.runtime import distributed
from road_aar.scoring import tables
from road_aar.scoring.scores import Scores
from road_aar.scoring.seeds import SeedComparison
from road_aar.storage.files import read_record, require_writable, write_bytes, write_json
from road_aar.storage.limits import MAX_SWEEP_RUNS
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.jobs import Job
from road_aar.training.video.train import group_jobs, train

FORMAT_VERSION = 1
RESULT_FILES = ("results.csv", "results.md", "results.tex")
_MARKER = "sweep.json"


@dataclass
class Sweep:
    """An experiment that trains each of `settings` with `seeds` seeds in the folder `out`, and compares their mAP.

    `overrides` apply to every setting. Seeds count up from the config's `train.seed`. With `best`, each run is
    scored at the epoch with its best val mAP, and not at its last. Several processes may run the same sweep, and
    then share the work.
    """

    config: str
    dataset: Dataset
    out: Path
    settings: Sequence[Setting]
    seeds: int = 3
    overrides: Sequence[str] = ()
    best: bool = False
    precision: str = "auto"

    def __post_init__(self) -> None:
        """Check the sweep's options, and create a training job for each setting and seed."""
        if not 1 <= self.seeds <= MAX_SWEEP_RUNS // len(self.settings):
            raise UserError(f"--seeds must be 1 or more, and a sweep may have up to {MAX_SWEEP_RUNS} runs.")
        if self.best and not self.dataset.has_split("val"):
            raise UserError(f"--best chooses each epoch on the val split, and {self.dataset.root} has none.")
        self.jobs_by_setting = [self._jobs_of(setting) for setting in self.settings]
        self.jobs = [job for jobs in self.jobs_by_setting for job in jobs]
        words = [*self.overrides, *(word for setting in self.settings for word in setting.overrides)]
        require_plugins_in_use(yaml_layers.parse_overrides(words), [job.config for job in self.jobs])

    @property
    def unfinished(self) -> list[Job]:
        """Return the jobs that have not finished training."""
        return [job for job in self.jobs if not job.finished]

    def run(self, split: str | None = None, windows: str | int = "all") -> list[dict[str, Any]] | None:
        """Train the runs, score them on `split`, write the result tables, and return their rows, one for each setting.

        Returns None, and writes no table, if other processes are still training some of the runs. `split` defaults
        to the dataset's scoring split.
        """
        split, sampling = split or self.dataset.scoring_split, checked_sampling(windows)
        self.dataset.label_file(split)  # a split without labels is refused before any training
        self.train([split])
        if distributed.on_main(lambda: bool(self.unfinished)):
            return None
        with task_lock("the table", self.out, wait=True):
            rows = self.rows(self.scores(split, sampling), SeedComparison(self.dataset, split))
            distributed.on_main(lambda: self._write(rows))
        return rows

    def train(self, more_splits: Sequence[str] = ()) -> None:
        """Train the runs that are not finished, and that no other process is training.

        First the data is checked, including that of `more_splits`, and outdated result tables are deleted.
        """
        distributed.on_main(self._claim_folder)
        check_data_and_jobs(self.jobs, self.dataset, sorted({*more_splits, *splits_read_by(self.jobs, self.dataset)}))
        distributed.on_main(self._remove_outdated_results)
        tasks = {
            " ".join(job.name for job in group): partial(train, group, self.dataset, self.precision)
            for group in self._groups()
        }
        do_free_tasks(tasks, self.out)

    def scores(self, split: str, sampling: str) -> list[list[Scores]]:
        """Return the runs' scores on `split`, as a list for each setting with an entry for each seed.

        A trunk that several runs share runs only once for all of them.
        """
        sources = [ScoredModel(self._model_of(job), job.run.path / "scores") for job in self.jobs]
        scores = cached_scores(sources, self.dataset, split, sampling, self.precision)
        return [scores[start : start + self.seeds] for start in range(0, len(scores), self.seeds)]

    def rows(self, scores: Sequence[Sequence[Scores]], comparison: SeedComparison) -> list[dict[str, Any]]:
        """Return a table row for each setting, with its mean mAP over seeds and its difference from the first."""
        return [
            {"setting": setting.name, **setting.varied}
            | comparison.summary(seed_scores, None if seed_scores is scores[0] else scores[0])
            for setting, seed_scores in zip(self.settings, scores, strict=True)
        ]

    def _jobs_of(self, setting: Setting) -> list[Job]:
        """Return the setting's training jobs, one for each seed."""
        config, jobs = self._config_of(setting), []
        for seed in range(config.train.seed, config.train.seed + self.seeds):
            train_config = replace(config.train, seed=seed)
            folder = RunFolder(self.out / "runs" / f"{setting.folder_name}-seed{seed}")
            jobs.append(Job(replace(config, train=train_config), folder))
        return jobs

    def _config_of(self, setting: Setting) -> Config:
        """Build a setting's config from the base config, the common overrides, its row's changes and its varied values.

        Raises a `UserError` if the setting changes the seed, or if a key is both varied and set.
        """
        data = self.dataset.settings
        common, varied = (parse_overrides(words, data) for words in (self.overrides, setting.overrides))
        common_keys, row_keys, varied_keys = (
            yaml_layers.flatten(each) for each in (common, setting.row_changes, varied)
        )
        if "train.seed" in row_keys | varied_keys:
            raise UserError("A sweep varies the seed by itself. Give their number with --seeds.")
        if conflicts := varied_keys.keys() & (common_keys | row_keys):
            raise UserError(f"{listing(sorted(conflicts))} is both varied and set. Leave one of the two out.")
        config = build_config(setting.name, [config_layer(self.config), common, setting.row_changes, varied], data)
        # From cached features an epoch is quick, and writing the whole backbone for each new best would take longer.
        if self.best or (config.caches_features and "train.keep_best" not in common_keys | row_keys | varied_keys):
            config.train.keep_best = self.best
        return config

    def _groups(self) -> list[list[Job]]:
        """Return the jobs in groups, each of which one process trains together.

        Runs on a fixed trunk are grouped where they can share batches, so that they also share the trunk's forward
        passes. Every other run is a group of its own, so that other processes can take it.
        """
        frozen = [job for job in self.jobs if job.config.trunk_is_fixed]
        return [*group_jobs(frozen), *([job] for job in self.jobs if not job.config.trunk_is_fixed)]

    def _model_of(self, job: Job) -> Path:
        """Return the file of the model by which `job` is scored: its best epoch's with `best`, and else its last."""
        if self.best and not job.run.best_file.exists():
            raise UserError(
                f"{job.run.best_file} is missing. Restore it, or delete that run's folder to train it again."
            )
        return job.run.best_file if self.best else job.last_model

    def _claim_folder(self) -> None:
        """Mark an empty `out` as a sweep's folder.

        Raises a `UserError` if it holds files but is not a sweep's folder, or if a later release wrote it.
        """
        require_writable(self.out)
        # The folder is listed before the marker is checked, because another process may write the marker and then
        # other files at any moment.
        has_files = any(not path.name.startswith(".") for path in self.out.iterdir())
        if (self.out / _MARKER).exists():
            if read_record(self.out / _MARKER, sweep_format=int)["sweep_format"] > FORMAT_VERSION:
                raise UserError(f"{self.out} was written by a later release. Upgrade road-aar.")
        elif has_files:
            raise UserError(f"{self.out} is not empty, and is not the folder of a sweep. Choose another --out.")
        else:
            write_json(self.out / _MARKER, {"sweep_format": FORMAT_VERSION})

    def _remove_outdated_results(self) -> None:
        """Delete the result tables if any run is unfinished, since they then do not describe this sweep."""
        with FileLock(self.out / ".results.lock"):
            if self.unfinished:
                for name in RESULT_FILES:
                    (self.out / name).unlink(missing_ok=True)

    def _write(self, rows: Sequence[dict[str, Any]]) -> None:
        """Write `rows` into the sweep's folder as CSV, Markdown and LaTeX tables."""
        columns, notes = list(dict.fromkeys(key for row in rows for key in row)), tables.table_notes(rows)
        texts = (
            tables.as_csv([columns, *(list(map(row.get, columns)) for row in rows)]),
            "\n".join([tables.as_markdown(rows), *notes, ""]),
            "".join([*(f"% {note}\n" for note in notes), tables.as_latex(rows)]),
        )
        with FileLock(self.out / ".results.lock"):
            for name, text in zip(RESULT_FILES, texts, strict=True):
                write_bytes(self.out / name, text.encode())
