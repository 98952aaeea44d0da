"""A run folder: where its files are, and whether it holds the run that is asked for. No torch."""

import json
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from road_aar import __version__, settings
from road_aar.base_config import BaseConfig
from road_aar.errors import UserError, listing
from road_aar.files import PARTIAL, fingerprint, read_record, require_writable, write_bytes, write_json

FORMAT_VERSION = 1
# These do not change the weights. The model to start from is compared by its content, wherever it lies.
_FREE_KEYS = ("train.keep_every", "train.validate_every", "train.checkpointing", "model.init")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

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

    def require_same(self, config: BaseConfig, inputs: dict[str, str | None]) -> None:
        """Refuse a folder that holds anything but this run, or a shorter form of it.

        `inputs` are fingerprints of what else the run depends on, by the name that an error gives them.
        """
        if not self.config_file.exists():
            files = self.path.iterdir() if self.path.is_dir() else ()
            if any(not file.name.startswith(".") and file.name != "run.json" for file in files):
                raise UserError(f"{self.path} is not empty, and is not a run folder. Choose another --out.")
            return
        record = read_record(self.path / "run.json", format_version=int, inputs=dict)
        if record["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.path} was written by a later release. Upgrade road-aar.")
        if not self.state_files() and not self.kept_epochs():
            return  # nothing was learned yet, so nothing can be lost
        if record.get("kind") != config.KIND:
            raise UserError(f"{self.path} holds a model for {record.get('kind')}. Choose another --out.")
        stored = settings.build(type(config), str(self.config_file), settings.read_yaml(self.config_file))
        old, new = (settings.flatten(asdict(each)) for each in (stored, config))
        keys = [key for key in new if old[key] != new[key] and key not in _FREE_KEYS]
        if config.train.schedule == "constant" and new["train.epochs"] > old["train.epochs"]:
            keys.remove("train.epochs")
        differences = [f"{key} was {old[key]} and is now {new[key]}" for key in keys]
        differences += [f"{name} changed" for name, value in inputs.items() if record["inputs"].get(name) != value]
        if differences:
            raise UserError(
                f"{self.path} holds another run: {listing(differences)}. Go back to that, or choose another --out."
            )

    def describe(self, config: BaseConfig, inputs: dict[str, str | None]) -> None:
        versions = {"road-aar": __version__, "python": platform.python_version()}
        versions |= {name: version(name) for name in ("torch", "accelerate", "pytorchvideo", "timm", "numpy", "pillow")}
        write_json(
            self.path / "run.json",
            {"format_version": FORMAT_VERSION, "kind": config.KIND, "inputs": inputs, "versions": versions},
        )
        write_bytes(self.config_file, yaml.safe_dump(asdict(config), sort_keys=False).encode())


def model_file(path: Path) -> Path:
    """A saved model, or the last one that a run folder kept."""
    if not path.is_dir():
        return path
    run = RunFolder(path)
    if not run.kept_epochs():
        raise UserError(f"{path} has no saved model. Give one model's run folder, once it has trained an epoch.")
    return run.model_file(run.kept_epochs()[-1])
