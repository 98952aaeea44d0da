"""Sends each epoch's metrics to Weights & Biases or MLflow, through Accelerate, if `train.trackers` names them."""

import logging
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from typing import Any

from road_aar.config.yaml_layers import flatten
from road_aar.errors import UserError
from road_aar.runtime import distributed
from road_aar.storage.files import read_record, write_json
from road_aar.training.job import BaseJob

log = logging.getLogger(__name__)

_PROJECT = "road-aar"


class Trackers:
    """The experiment trackers (Weights & Biases, MLflow) of one training run.

    The run folder records each tracker's run id and the last epoch sent, so a resumed run continues the same curves.
    """

    def __init__(self, job: BaseJob[Any]) -> None:
        self.job, self.file = job, job.run.path / "trackers.json"
        self._open: dict[str, Any] = {}
        self._record: dict[str, dict[str, Any]] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Start the trackers for the duration of the block, and then close their runs as finished or failed.

        All ranks must call it, but only rank 0 starts the trackers. One that cannot start raises a `UserError`.
        """
        is_complete = False
        try:
            if self.job.config.train.trackers:
                distributed.process_group()  # Accelerate's trackers need its state
                distributed.on_main(self._start)
            yield
            is_complete = True
        finally:
            for name in self._open:
                with _warning_on_failure(f"The run was not closed at {name}"):
                    self._close(name, is_complete)

    def send(self, history: Sequence[dict[str, Any]]) -> None:
        """Send each tracker the epochs of `history` that it has not received yet.

        A failure only logs a warning, and the next call tries again.
        """
        for name, tracker in self._open.items():
            record = self._record[name]
            options = {"run_id": record["id"]} if name == "mlflow" else {}
            with _warning_on_failure(f"Epoch {len(history)} was not sent to {name}"):
                for row in history[record["epochs"] :]:
                    metrics = {key: value for key, value in row.items() if isinstance(value, float)}
                    tracker.log(metrics, step=row["epoch"], **options)
                    record["epochs"] = row["epoch"]
            write_json(self.file, {"trackers": self._record})

    def _start(self) -> None:
        """Start or resume a run at each tracker in `train.trackers`, and store its id in the run folder."""
        self._record = read_record(self.file, trackers=dict)["trackers"] if self.file.exists() else {}
        settings = flatten(asdict(self.job.config.without_paths()))
        settings = {key: value for key, value in settings.items() if not key.startswith("labels.")}
        for name in dict.fromkeys(self.job.config.train.trackers):
            if not find_spec(name):
                raise UserError(f'train.trackers has {name}. In the project\'s folder: pip install ".[{name}]"')
            record = self._record.setdefault(name, {"id": None, "epochs": 0})
            try:
                start = self._start_wandb if name == "wandb" else self._start_mlflow
                self._open[name], record["id"] = start(record["id"], settings)
            except Exception as error:
                raise UserError(f"The tracker {name} did not start: {error}") from error
            write_json(self.file, {"trackers": self._record})

    def _close(self, name: str, is_complete: bool) -> None:
        """End the run at the tracker `name`, marked as finished if `is_complete`, and else as failed or killed."""
        if name == "wandb":
            self._open[name].tracker.finish(exit_code=0 if is_complete else 1)
        else:
            import mlflow

            mlflow.MlflowClient().set_terminated(self._record[name]["id"], "FINISHED" if is_complete else "KILLED")

    def _start_wandb(self, known_id: str | None, settings: dict[str, Any]) -> tuple[Any, str]:
        """Start a Weights & Biases run, or resume that of `known_id`. Return the tracker and the run's id."""
        from accelerate.tracking import WandBTracker

        run_id = known_id or uuid.uuid4().hex[:12]
        tracker = WandBTracker(
            os.environ.get("WANDB_PROJECT", _PROJECT),
            id=run_id,
            name=self.job.name,
            config=settings,
            dir=os.environ.get("WANDB_DIR", self.job.run.path),
            resume="allow" if known_id else None,
            reinit="create_new",  # several models may train side by side
            settings={"console": "off"},  # the console log is not uploaded, because it holds the user's paths
        )
        tracker.start()
        return tracker, run_id

    def _start_mlflow(self, known_id: str | None, settings: dict[str, Any]) -> tuple[Any, str]:
        """Start an MLflow run, or resume that of `known_id`. Return the tracker and the run's id."""
        # MLflow would otherwise send usage data to its makers, even with a local store.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        import mlflow
        from accelerate.tracking import MLflowTracker

        tracker = MLflowTracker(_PROJECT, run_id=known_id, run_name=self.job.name, nested_run=bool(mlflow.active_run()))
        tracker.start()
        run_id = tracker.tracker.info.run_id
        if not known_id:
            tracker.store_init_configuration(settings)
        # MLflow has one active run, and several models may train side by side. So each logs by its run id.
        mlflow.end_run("RUNNING")
        return tracker, run_id


@contextmanager
def _warning_on_failure(message: str) -> Iterator[None]:
    """Suppress any exception in the block, and log it as a warning that starts with `message`."""
    try:
        yield
    except Exception as error:  # each library has errors of its own
        log.warning("%s: %s", message, error)
