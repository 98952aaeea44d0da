"""Loading a video model's config: from a built-in name, a YAML file or a saved model, with overrides."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from road_aar.config import yaml_layers
from road_aar.config.hub_backbones import HUB_PREFIX, read_architecture
from road_aar.config.video import Config
from road_aar.config.yaml_layers import Layer
from road_aar.errors import UserError, listing
from road_aar.labels.space import LabelSpace
from road_aar.storage.files import user_path
from road_aar.storage.model_locations import is_model_folder, is_on_hub, named_model, resolve_model_file
from road_aar.storage.model_metadata import read_metadata


@dataclass(frozen=True)
class DataSettings:
    """The settings that a dataset imposes on every model that trains on it."""

    labels: LabelSpace = field(default_factory=LabelSpace)
    stretch: bool = False  # If true, the dataset's frames are always stretched to the model's input size.


def load_config(name: str, overrides: Sequence[str] = (), data: DataSettings | None = None) -> Config:
    """Load the config `name`, and apply the `key=value` overrides and the settings that the dataset imposes.

    `name` is a built-in config, a YAML file, or a saved model or run folder to fine-tune.
    """
    changes = parse_overrides(overrides, data)
    config = build_config(name, [config_layer(name), changes], data)
    require_plugins_in_use(changes, [config])
    return config


def require_plugins_in_use(overrides: Layer, configs: Iterable[Config]) -> None:
    """Raise `UserError` if `overrides` has settings for a plug-in that none of the configs built from it uses."""
    used = {name for config in configs for _, name in config.named_parts}
    if unused := sorted(overrides.get("plugins", {}).keys() - used):
        raise UserError(
            f"Settings are given for the plug-in {listing(unused)}, but no model uses it. "
            "Choose it, as with head.kind=NAME, or leave its settings out."
        )


def parse_overrides(overrides: Sequence[str], data: DataSettings | None) -> Layer:
    """Parse `key=value` words into a nested dict. Raise `UserError` for a setting that the dataset imposes."""
    layer = yaml_layers.parse_overrides(overrides)
    if data and "labels" in layer:
        raise UserError("The classes come from the dataset. Name your own in a labels.yaml beside the CSV.")
    if data and data.stretch and yaml_layers.flatten(layer).get("input.stretch") is False:
        raise UserError("This dataset's frames are always stretched, as published. Leave input.stretch out.")
    return layer


def build_config(source: str, layers: Sequence[Layer], data: DataSettings | None = None) -> Config:
    """Merge layers of settings into a validated config. Later layers win, and the dataset's settings win over all.

    `source` names the layers in errors. The architecture of an `hf:` backbone is read from its checkpoint.
    """
    if data:
        layers = [{key: value for key, value in Config.upgraded(each).items() if key != "labels"} for each in layers]
        layers = [*layers, {"labels": asdict(data.labels), "input": {"stretch": True} if data.stretch else {}}]
    config = Config.from_layers(source, *layers)
    if config.model.backbone.startswith(HUB_PREFIX) and not config.model.architecture:
        return replace(config, model=replace(config.model, architecture=read_architecture(config.model.backbone)))
    return config


def config_layer(name: str, beside: Path = Path()) -> Layer:
    """Return the settings of a built-in config or YAML file as a nested dict. A path is relative to `beside`.

    For a saved model or run folder, return its stored settings, changed so that they fine-tune that model.
    """
    path = named_model(name, beside) or beside / user_path(name)
    if path.suffix != ".safetensors" and not is_model_folder(path):
        return Config.upgraded(yaml_layers.read_yaml(yaml_layers.find_yaml(name, "configs", beside)))
    path = resolve_model_file(path)
    try:
        layer = asdict(Config.from_dict(json.loads(read_metadata(path, Config.KIND)["config"])))
    except (TypeError, ValueError) as error:
        raise UserError(f"{path} has damaged metadata: {error}.") from error
    layer["model"] |= {"init": name if is_on_hub(name) else str(path), "trunk": "auto"}
    layer["train"] |= {"splits": ["train"], "trackers": []}
    return layer
