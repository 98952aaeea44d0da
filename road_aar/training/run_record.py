"""What a run folder records about its run, and whether that is the run that is asked for."""

import platform
from dataclasses import asdict
from importlib.metadata import version

import yaml

from road_aar import __version__
from road_aar.config import yaml_layers
from road_aar.config.base import BaseConfig
from road_aar.errors import UserError, listing
from road_aar.storage.files import read_record, write_bytes, write_json
from road_aar.storage.run_folder import RunFolder

FORMAT_VERSION = 2
# These do not change the weights. The model to start from is compared by its content, wherever it lies.
_FREE_KEYS = (
    *("train.keep_every", "train.validate_every", "train.checkpointing", "model.init"),
    *("cache.features", "cache.folder"),
)


def require_same(run: RunFolder, config: BaseConfig, inputs: dict[str, str | None]) -> None:
    """Refuse a folder that holds anything but this run, or a shorter form of it.

    `inputs` are fingerprints of what else the run depends on, by the name that an error gives them.
    """
    if not run.config_file.exists():
        files = run.path.iterdir() if run.path.is_dir() else ()
        if any(not file.name.startswith(".") and file.name != "run.json" for file in files):
            raise UserError(f"{run.path} is not empty, and is not a run folder. Choose another --out.")
        return
    record = read_record(run.path / "run.json", format_version=int, inputs=dict)
    if record["format_version"] > FORMAT_VERSION:
        raise UserError(f"{run.path} was written by a later release. Upgrade road-aar.")
    if not run.state_files() and not run.kept_epochs():
        return  # nothing was learned yet, so nothing can be lost
    if record.get("kind") != config.KIND:
        raise UserError(f"{run.path} holds a model for {record.get('kind')}. Choose another --out.")
    stored = config.from_layers(str(run.config_file), yaml_layers.read_yaml(run.config_file))
    old, new = (yaml_layers.flatten(asdict(each)) for each in (stored, config))
    keys = [key for key in old | new if old.get(key) != new.get(key) and key not in _FREE_KEYS]
    if config.train.schedule == "constant" and new["train.epochs"] > old["train.epochs"]:
        keys.remove("train.epochs")
    differences = [
        f"{key} was {old.get(key)} and is now {new.get(key)}" for key in keys if not key.startswith("labels.")
    ]
    if len(differences) < len(keys):
        differences.append("the classes of the dataset's labels changed")
    differences += [f"{name} changed" for name, value in inputs.items() if record["inputs"].get(name) != value]
    if differences:
        raise UserError(
            f"{run.path} holds another run: {listing(differences)}. Go back to that, or choose another --out."
        )


def describe(run: RunFolder, config: BaseConfig, inputs: dict[str, str | None]) -> None:
    versions = {"road-aar": __version__, "python": platform.python_version()}
    versions |= {
        name: version(name)
        for name in ("torch", "accelerate", "pytorchvideo", "timm", "transformers", "numpy", "pillow")
    }
    write_json(
        run.path / "run.json",
        {"format_version": FORMAT_VERSION, "kind": config.KIND, "inputs": inputs, "versions": versions},
    )
    write_bytes(run.config_file, yaml.safe_dump(asdict(config), sort_keys=False).encode())
