"""The layout, the training history and the lock of a run folder."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from road_aar.errors import UserError
from road_aar.storage.files import PARTIAL, require_writable, write_bytes
from road_aar.storage.fingerprints import fingerprint

STOPPED_EARLY = "stopped_early"  # this key is in the last row of the history if the run stopped early


@dataclass(frozen=True)
class RunFolder:
    """The folder of one training run, with its config, training state, saved models and metrics. It may not exist."""

    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def record_file(self) -> Path:
        """Return the path of `run.json`, which records the run's inputs and library versions."""
        return self.path / "run.json"

    @property
    def has_saved_progress(self) -> bool:
        """Return whether the run has saved any training progress: a training state, or an epoch's model."""
        return bool(self.state_files() or self.kept_epochs())

    @property
    def state_file(self) -> Path:
        """Return the path of the newest training state, from which the run resumes."""
        return self.path / "state.pt"

    @property
    def earlier_state_file(self) -> Path:
        """Return the path of the previous training state, which is the fallback if the newest is damaged."""
        return self.path / "state-before.pt"

    def state_files(self) -> list[Path]:
        """Return the paths of the training states that exist, the newest first."""
        return [path for path in (self.state_file, self.earlier_state_file) if path.exists()]

    def model_file(self, epoch: int) -> Path:
        """Return the path of the model saved after `epoch`, whether or not the file exists."""
        return self.path / f"epoch-{epoch:03d}.safetensors"

    @property
    def best_file(self) -> Path:
        """Return the path of the model from the epoch with the best validation mAP."""
        return self.path / "best.safetensors"

    def average_file(self, epochs: Sequence[int]) -> Path:
        """Return the path for the model whose weights are the average of these epochs' models."""
        return self.path / f"average-{epochs[0]:03d}-{epochs[-1]:03d}-{fingerprint(epochs)[:4]}.safetensors"

    def recipe_averages(self) -> list[Path]:
        """Return the existing averaged models whose names follow the pattern of `average_file`."""
        return sorted(self.path.glob("average-[0-9]*-[0-9]*-????.safetensors"))

    def kept_epochs(self) -> list[int]:
        """Return the epochs that have a saved model in the folder, in ascending order."""
        numbers = (file.stem.removeprefix("epoch-") for file in self.path.glob("epoch-*.safetensors"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def history(self) -> list[dict[str, Any]]:
        """Return the rows of `metrics.jsonl`, which hold each epoch's metrics, or an empty list if there is no file."""
        metrics = self.path / "metrics.jsonl"
        try:
            return [dict(json.loads(line)) for line in metrics.read_bytes().splitlines()] if metrics.exists() else []
        except (ValueError, TypeError) as error:
            raise UserError(f"{metrics} is damaged. Restore or delete it.") from error

    def write_metrics(self, history: list[dict[str, Any]]) -> None:
        """Replace `metrics.jsonl` atomically with the rows of `history`."""
        write_bytes(self.path / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in history).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's exclusive lock during the block, or raise `UserError` if another process holds it.

        Temporary files left by an interrupted write are deleted first. The operating system releases the lock if its
        holder dies.
        """
        require_writable(self.path)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout as error:
            raise UserError(
                f"Another process is training in {self.path}. Wait for it, or choose another --out."
            ) from error
        try:
            for leftover in self.path.glob(f".*{PARTIAL}"):
                leftover.unlink()
            yield
        finally:
            lock.release()


def best_epoch(history: Sequence[dict[str, Any]]) -> int | None:
    """Return the first epoch with the highest validation mAP, or None if no epoch was validated."""
    validated = [row for row in history if row.get("val_mAP") is not None]
    return max(validated, key=lambda row: row["val_mAP"])["epoch"] if validated else None


def has_stopped_early(history: Sequence[dict[str, Any]]) -> bool:
    """Return whether the last row of a run's history says that early stopping ended the run."""
    return bool(history) and STOPPED_EARLY in history[-1]
