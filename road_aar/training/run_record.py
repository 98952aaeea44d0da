"""Records a run's config and inputs in its folder, and checks that a resumed run still has the same ones."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import yaml

from road_aar import __version__
from road_aar.config import yaml_layers
from road_aar.config.base import BaseConfig
from road_aar.errors import UserError, listing
from road_aar.storage.files import read_json, read_record, write_bytes, write_json
from road_aar.storage.run_folder import RunFolder

FORMAT_VERSION = 2
WEIGHTS_FILE = "the file in model.weights"
# These settings may change when a run resumes, because they do not affect the weights. For `model.init`, the file's
# content is compared in place of its path.
_IGNORED_KEYS = (
    *("train.keep_every", "train.validate_every", "train.checkpointing", "model.init"),
    *("cache.features", "cache.folder", "train.trackers"),
)

# The fingerprints of what a run depends on, keyed by the phrase that names each in error messages. A value is one
# fingerprint, a fingerprint for each clip id, or None if the run has no such input.
type Inputs = Mapping[str, str | Mapping[str, str] | None]


def read_run_record(run: RunFolder) -> dict[str, Any]:
    """Return the contents of the folder's `run.json`. Raise a `UserError` if a later release wrote it."""
    record = read_record(run.record_file, format_version=int, inputs=dict)
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{run.path} was written by a later release. Upgrade road-aar.")
    return record


def require_same(run: RunFolder, config: BaseConfig, inputs: Inputs, format_1_inputs: Inputs) -> None:
    """Raise a `UserError` if the folder holds unrelated files, or a run that trained with other settings or inputs.

    With a constant learning rate, `train.epochs` may have been raised. Only the inputs that the folder recorded are
    compared. A folder of format 1 recorded `format_1_inputs`.
    """
    if not (run.config_file.exists() and run.record_file.exists()):
        if _holds_other_files(run):
            raise UserError(f"{run.path} is not empty, and is not a run folder. Choose another --out.")
        return
    record = read_run_record(run)
    if not run.has_saved_progress:
        return  # nothing has been trained yet, so nothing can be lost
    if record.get("kind") != config.KIND:
        raise UserError(f"{run.path} holds a model for {record.get('kind')}. Choose another --out.")
    recorded = {name: value for name, value in {**format_1_inputs, **inputs}.items() if name in record["inputs"]}
    differences = _changed_settings(run, config, ("model.weights",) if WEIGHTS_FILE in recorded else ())
    differences += filter(
        None, (_input_change(name, record["inputs"][name], value) for name, value in recorded.items())
    )
    if differences:
        raise UserError(
            f"{run.path} holds another run: {'; '.join(differences[:5])}. Undo the change, or choose another --out. "
            "To train only this run again, delete its folder."
        )


def describe(run: RunFolder, config: BaseConfig, inputs: Inputs) -> None:
    """Write the run's record (input fingerprints and library versions) and its config into the run folder."""
    libraries = ("torch", "accelerate", "pytorchvideo", "timm", "transformers", "numpy", "pillow")
    versions = {"road-aar": __version__, "python": platform.python_version(), **{n: version(n) for n in libraries}}
    earlier = read_run_record(run) if run.has_saved_progress else {"inputs": {}}
    stored = {name: list(value.values()) if isinstance(value, Mapping) else value for name, value in inputs.items()}
    # The weights file may have been deleted since the run began.
    stored |= {name: value for name, value in earlier["inputs"].items() if name == WEIGHTS_FILE}
    record = {"format_version": FORMAT_VERSION, "kind": config.KIND, "inputs": stored, "versions": versions}
    write_json(run.record_file, earlier | record)
    write_bytes(run.config_file, yaml.safe_dump(asdict(config), sort_keys=False).encode())


def _holds_other_files(run: RunFolder) -> bool:
    """Return whether the folder has any visible entry, other than a lone valid run record.

    A run that was killed just as it began leaves only its record, and may start again there.
    """
    names = [path.name for path in run.path.iterdir() if not path.name.startswith(".")] if run.path.is_dir() else []
    if names == [run.record_file.name]:
        record = read_json(run.record_file)
        return not (isinstance(record, dict) and {"format_version", "inputs"} <= record.keys())
    return bool(names)


def _changed_settings(run: RunFolder, config: BaseConfig, ignored: tuple[str, ...]) -> list[str]:
    """Return a phrase for each setting that differs between the folder's stored config and `config`.

    Keys in `ignored` or `_IGNORED_KEYS` are skipped, as is a raised `train.epochs` with a constant learning rate.
    """
    stored = config.from_layers(str(run.config_file), yaml_layers.read_yaml(run.config_file))
    old, new = (yaml_layers.flatten(asdict(each)) for each in (stored, config))
    keys = [key for key in old | new if old.get(key) != new.get(key) and key not in (*_IGNORED_KEYS, *ignored)]
    if config.train.schedule == "constant" and new["train.epochs"] > old["train.epochs"]:
        keys.remove("train.epochs")
    changes = [f"{key} was {old.get(key)} and is now {new.get(key)}" for key in keys if not key.startswith("labels.")]
    return changes + (["the classes of the dataset's labels changed"] if len(changes) < len(keys) else [])


def _input_change(name: str, stored: object, current: str | Mapping[str, str] | None) -> str | None:
    """Return a phrase that says how the input `name` differs from its stored fingerprint, or None if it does not."""
    if not (isinstance(current, Mapping) and isinstance(stored, list)):
        return None if stored == current else f"{name} changed"
    if len(stored) != len(current):
        return f"{name} changed, from {len(stored)} clips to {len(current)}"
    changed = [clip_id for clip_id, old in zip(current, stored, strict=True) if current[clip_id] != old]
    return f"{name} changed ({listing(changed, 3)})" if changed else None
