"""A run folder: where its files are, and its lock."""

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

# Trained models that ship in the package, by the name that stands for each wherever a saved model is asked for.
BUILT_IN_MODELS = {"tracks": Path(__file__).parents[1] / "tracks" / "tracks.safetensors"}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def has_learned(self) -> bool:
        return bool(self.state_files() or self.kept_epochs())

    @property
    def state_file(self) -> Path:
        return self.path / "state.pt"

    @property
    def earlier_state_file(self) -> Path:
        """Stands in if the newest is damaged."""
        return self.path / "state-before.pt"

    def state_files(self) -> list[Path]:
        """Those that exist, the newest first."""
        return [path for path in (self.state_file, self.earlier_state_file) if path.exists()]

    def model_file(self, epoch: int) -> Path:
        return self.path / f"epoch-{epoch:03d}.safetensors"

    def average_file(self, epochs: Sequence[int]) -> Path:
        return self.path / f"average-{epochs[0]:03d}-{epochs[-1]:03d}-{fingerprint(epochs)[:4]}.safetensors"

    def recipe_averages(self) -> list[Path]:
        """The files that `average_file` names."""
        return sorted(self.path.glob("average-[0-9]*-[0-9]*-????.safetensors"))

    def kept_epochs(self) -> list[int]:
        numbers = (file.stem.removeprefix("epoch-") for file in self.path.glob("epoch-*.safetensors"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def history(self) -> list[dict[str, Any]]:
        metrics = self.path / "metrics.jsonl"
        try:
            return [dict(json.loads(line)) for line in metrics.read_bytes().splitlines()] if metrics.exists() else []
        except (ValueError, TypeError) as error:
            raise UserError(f"{metrics} is damaged. Restore or delete it.") from error

    def write_metrics(self, history: list[dict[str, Any]]) -> None:
        write_bytes(self.path / "metrics.jsonl", "".join(json.dumps(row) + "\n" for row in history).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system lets go of the lock when its holder dies."""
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


def built_in_model(name: str, beside: Path = Path()) -> Path | None:
    """The file that a name such as `tracks` stands for. Only a run folder of that name comes first."""
    return None if RunFolder(beside / name).config_file.exists() else BUILT_IN_MODELS.get(name)


def model_file(path: Path) -> Path:
    """A saved model, a built-in one, or the last one that a run folder kept."""
    if built_in := built_in_model(str(path)):
        return built_in
    if not path.is_dir():
        return path
    run = RunFolder(path)
    if not run.kept_epochs():
        raise UserError(f"{path} has no saved model. Give one model's run folder, once it has trained an epoch.")
    return run.model_file(run.kept_epochs()[-1])
