"""The whole config of one video model: its sections, the rules between them, and what follows from them."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any, Self

from road_aar.config import registry
from road_aar.config.base import BaseConfig, Choices, Ranges
from road_aar.config.crop import Crop
from road_aar.config.sections import (
    AugmentConfig,
    CacheConfig,
    HeadConfig,
    InputConfig,
    LossConfig,
    ModelConfig,
    TrainConfig,
)
from road_aar.config.yaml_layers import Layer
from road_aar.errors import UserError, suggestion
from road_aar.labels.space import LabelSpace
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.limits import MAX_SIDE, MAX_WINDOW

TRAINABLE_SPLITS = ("train", "val")


@dataclass
class Config(BaseConfig):
    """All settings of one video model. They are validated when the config is created."""

    KIND = "video"

    model: ModelConfig = field(default_factory=ModelConfig)
    head: HeadConfig = field(default_factory=HeadConfig)
    input: InputConfig = field(default_factory=InputConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    labels: LabelSpace = field(
        default_factory=LabelSpace,
        doc="The dataset's classes, with their mirror images and branches. Training sets it.",
    )
    plugins: dict[str, Any] = field(
        default_factory=dict,
        doc="Each plug-in's own settings: `plugins.NAME.FIELD=VALUE`. See docs/your-idea.md#plug-ins.",
    )

    def __post_init__(self) -> None:
        _validate(self)

    @classmethod
    def upgraded(cls, layer: Layer) -> Layer:
        """Move the `model.labelled` of format 1 to `labels.classes`. An empty list stood for all 64 classes."""
        model = layer.get("model")
        if not isinstance(model, Mapping) or "labelled" not in model:
            return layer
        labels = {"labels": {"classes": model["labelled"]}} if model["labelled"] else {}
        return {**layer, "model": {key: value for key, value in model.items() if key != "labelled"}, **labels}

    @classmethod
    def from_layers(cls, source: str, *layers: Layer) -> Self:
        """Merge layers of settings into a validated config, and check and fill in the plug-ins' settings.

        The settings of a plug-in that the model does not use are dropped. A sweep gives the same overrides to all
        its rows, of which only some may use the plug-in.
        """
        config, loaded = super().from_layers(source, *layers), registry.parts()
        used = [name for _, name in config.named_parts]
        for name, values in config.plugins.items():
            if name not in loaded and name not in used:
                advice = f"{suggestion(name, loaded)} " if loaded else ""
                raise UserError(f"plugins.{name} names no plug-in. {advice}To load one, {registry.HOW_TO_LOAD}.")
            if not isinstance(values, Mapping):
                raise UserError(f"plugins.{name} is a section. Write plugins.{name}.SETTING=VALUE.")
            if name not in used:
                loaded[name].settings(values)
        given = {name: config.plugins.get(name, {}) for name in used}
        filled = {name: loaded[name].stored_settings(each) if name in loaded else each for name, each in given.items()}
        config.plugins = {name: values for name, values in filled.items() if values}
        return config

    @classmethod
    def from_dict(cls, stored: Layer) -> Self:
        """Rebuild a config from the output of `asdict`.

        `factorised_places` is turned off if `factorised_slots` is off, because format 1 ignored it then.
        """
        config = super().from_dict(stored)
        config.head.factorised_places &= config.head.factorised_slots
        return config

    def without_paths(self) -> Self:
        """Return a copy to store in a saved model, with paths cut to file names, and no cache folder or trackers."""
        backbone, weights, init = self.model.backbone, self.model.weights, self.model.init
        source, colon, name = backbone.partition(":")
        backbone = source + colon + _without_folder(name)
        if init:
            init = _file_name(init)
        model = replace(self.model, backbone=backbone, weights=_file_name(weights), init=init)
        cache, plugins = replace(self.cache, folder=None), _without_folder(self.plugins)
        return replace(super().without_paths(), model=model, cache=cache, plugins=plugins)

    @property
    def named_parts(self) -> list[tuple[str, str]]:
        """List (kind, name) for the backbone, the head, and each extra loss and augmentation that is turned on."""
        return [
            ("backbone", self.model.backbone),
            ("head", self.head.kind),
            *(("loss", name) for name, weight in self.loss.extra.items() if weight),
            *(("augmentation", name) for name, probability in self.augment.extra.items() if probability),
        ]

    def used_plugins(self, *kinds: str) -> list[registry.Part]:
        """List the loaded plug-ins that this config uses, of the given kinds or, by default, of every kind."""
        found = (registry.parts(kind).get(name) for kind, name in self.named_parts if not kinds or kind in kinds)
        return [part for part in found if part and part.origin]

    def plugin_keys(self, kind: str) -> list[str]:
        """Return a hash of the code and settings of each used plug-in of one kind, for use in cache keys."""
        return [
            fingerprint(part.name, part.fingerprint, self.plugins.get(part.name)) for part in self.used_plugins(kind)
        ]

    def part(self, kind: str, name: str, key: str) -> Callable[..., Any]:
        """Return the registered class or function `name`, with its plug-in settings bound to it.

        `key` is the setting that gave the name, and appears in the error if the name is unknown.
        """
        found = registry.find(kind, name, key)
        return found.bound(self.plugins.get(name, {}) if found.origin else {})

    @property
    def classes(self) -> tuple[str, ...]:
        """Return the classes that this model learns and scores: those of its branch that the dataset labels."""
        return self.labels.branch_classes(self.model.branch)

    @property
    def augmentation(self) -> AugmentConfig:
        """Return the `augment` section as it applies: the flip is off if its effect on the labels is not known."""
        return self.augment if self.labels.mirror_columns else replace(self.augment, flip=0.0)

    @property
    def trunk_is_fixed(self) -> bool:
        """Return whether training leaves both the trunk's weights and its BatchNorm statistics unchanged."""
        return self.trunk_mode in ("calibrated", "fixed")

    @property
    def caches_features(self) -> bool:
        """Return whether the feature cache is used: it must be turned on, and the trunk must be fixed."""
        return self.cache.features and self.trunk_is_fixed

    @property
    def trunk_mode(self) -> str:
        """Return `model.trunk`, with `auto` resolved to `fixed`, `trained` or `calibrated`."""
        if self.model.trunk != "auto":
            return self.model.trunk
        if self.model.init:
            return "fixed"
        return "trained" if self.model.weights == "random" else "calibrated"

    def switched_off(self) -> list[str]:
        """Return a message for each setting that is turned on but cannot apply to these classes or this trunk."""
        no_factors = "since the classes have no agents and routes"
        lines = []
        if self.augment.flip and not self.augmentation.flip:
            lines.append("The flip is off, since labels.yaml has no `mirror` to say which classes it swaps.")
        if self.head.factorised_slots and not self.labels.has_factors:
            lines.append(f"Factorised slots are off, {no_factors}. Each class learns a slot of its own.")
        if self.loss.auxiliary and not self.labels.has_factors:
            lines.append(f"The auxiliary targets are off, {no_factors}.")
        if self.loss.ego and not self.labels.ego_classes:
            lines.append("The ego term is off, since the dataset has no ego labels.")
        if self.cache.features and not self.caches_features:
            lines.append("The feature cache is off, since the trunk changes during training.")
        return lines


CHOICES: Choices = {"model.trunk": ("auto", "calibrated", "fixed", "drifting", "trained")}
RANGES: Ranges = {
    "model.train_blocks": (0, 1000),
    "head.width": (1, 4096),
    "loss.auxiliary": (0, 1e6),
    "loss.teacher": (0, 1),
    "train.teacher_views": (1, 1000),
    "head.dropout": (0, 0.99),
    "input.frames": (1, MAX_WINDOW),
    "input.upsample": (1, 8),
    "augment.epochs": (0, math.inf),
    **{f"augment.{key}": (0, 1) for key in ("flip", "cutout", "cutout_size", "shapes")},
    "augment.shape_size": (0.01, 2),
    **{f"loss.{key}": (0, 1e6) for key in ("activity", "ego", "absent_attention", "background", "positive_weight")},
    "train.backbone_lr_scale": (0, 1e30),
    "train.windows": (1, 50),
    **{f"train.{key}": (1, 100_000) for key in ("accumulate", "patience")},
    "train.ema_decay": (0, 0.999_999),
    "train.calibration_clips": (1, 100_000),
}


def _validate(config: Config) -> None:
    """Raise `UserError` if a setting is invalid or conflicts with another. Also normalise the text of `input.crop`."""
    ranges = {f"augment.extra.{name}": (0, 1.0) for name in config.augment.extra}
    ranges |= {f"loss.extra.{name}": (0, 1e6) for name in config.loss.extra}
    config.require({**RANGES, **ranges}, CHOICES)
    size = config.input.size
    if len(size) != 2 or min(size) < 16 or max(size) * config.input.upsample > MAX_SIDE:
        raise UserError(f"input.size must be [height, width], from 16 to {MAX_SIDE} pixels after upsampling.")
    config.input.crop = str(Crop.parse(config.input.crop))
    splits = config.train.splits
    if not splits or len(set(splits) & set(TRAINABLE_SPLITS)) != len(splits):
        raise UserError(
            f"train.splits is {splits}, but must be [train], [val] or [train,val]. The test split is for scoring only."
        )
    if not config.classes:
        raise UserError("the dataset labels none of this model's classes. Set model.branch=standard.")
    if config.model.weights == "random" and not config.model.init and config.trunk_mode != "trained":
        raise UserError("a trunk with random weights is never frozen. Leave model.trunk at auto.")


def _file_name(path: str) -> str:
    """Return the last component of a path, which may use forward slashes or backslashes."""
    return PureWindowsPath(path).name


def _without_folder(value: Any) -> Any:
    """Cut each path in a setting to its file's name, and leave other values alone.

    Text such as `owner/name` counts as a path only if it exists on disk, since it may name a model on the hub.
    """
    if isinstance(value, dict):
        return {key: _without_folder(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_folder, value))
    if not isinstance(value, str):
        return value
    is_path = value.startswith(("~", ".")) or PureWindowsPath(value).anchor or os.path.lexists(value)
    if is_path and _file_name(value):
        return _file_name(value)
    return value
