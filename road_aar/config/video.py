"""The settings of one model. The defaults are the first-place paper's; docs/configuration.md explains them."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any, NamedTuple, Self

from road_aar.config import registry
from road_aar.config.base import BaseConfig, LoopConfig
from road_aar.config.crop import NO_CROP, Crop
from road_aar.config.yaml_layers import Layer
from road_aar.errors import UserError, suggestion
from road_aar.labels.space import STANDARD, LabelSpace
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.limits import MAX_SIDE, MAX_WINDOW

TRAINABLE_SPLITS = ("train", "val")


@dataclass
class ModelConfig:
    backbone: str = "x3d_m"
    weights: str = "pretrained"
    init: str | None = None
    trunk: str = "auto"
    train_blocks: int | None = None
    branch: Any = STANDARD
    architecture: dict[str, Any] = field(default_factory=dict)  # of an hf: backbone, from its config.json

    @property
    def reads_tracks(self) -> bool:
        return self.backbone.partition(":")[0] == "tracks"


@dataclass
class HeadConfig:
    kind: str = "slots"
    width: int = 256
    dropout: float = 0.5
    factorised_slots: bool = False
    fourier_positions: bool = False
    attention_mass: bool = False
    factorised_places: bool = False


class WindowLength(NamedTuple):
    frames: int
    spread: bool = False  # a clip then has one window, which reaches evenly from its start to its end


class FrameFormat(NamedTuple):
    """How stored frames become a model's input, before any upsampling."""

    size: tuple[int, int]  # height, width
    stretch: bool = False  # frames of another shape are distorted, and not cut or padded
    crop: Crop = NO_CROP


@dataclass
class InputConfig:
    frames: int = 16
    size: list[int] = field(default_factory=lambda: [256, 768])
    upsample: int = 2
    stretch: bool = False
    spread: bool = False
    crop: str = "none"

    @property
    def window(self) -> WindowLength:
        return WindowLength(self.frames, self.spread)

    @property
    def frame_format(self) -> FrameFormat:
        return FrameFormat(self.read_size, self.stretch, Crop.parse(self.crop))

    @property
    def read_size(self) -> tuple[int, int]:
        """The (height, width) at which frames are read, before any upsampling."""
        return self.size[0], self.size[1]

    @property
    def shape(self) -> tuple[int, int, int]:
        """The (frames, height, width) that the backbone sees."""
        return self.frames, self.size[0] * self.upsample, self.size[1] * self.upsample


@dataclass
class AugmentConfig:
    epochs: int | None = 50
    flip: float = 0.5
    cutout: float = 0.5
    cutout_size: float = 0.25
    shapes: float = 0.0
    shape_size: float = 0.5
    polygons: bool = False
    extra: dict[str, float] = field(default_factory=dict)  # the probability of each plug-in


@dataclass
class LossConfig:
    activity: float = 1.0
    ego: float = 0.5
    absent_attention: float = 1.0
    background: float = 0.5
    positive_weight: float = 10.0
    enlarge_attention: bool = True
    auxiliary: float = 0.0
    teacher: float = 0.8
    extra: dict[str, float] = field(default_factory=dict)  # the weight of each plug-in


@dataclass
class TrainConfig(LoopConfig):
    splits: list[str] = field(default_factory=lambda: ["train"])
    backbone_lr_scale: float = 1.0
    calibration_clips: int = 64
    teacher_views: int = 4
    windows: int | None = None
    accumulate: int = 1
    freeze_batch_norm: bool = False
    ema_decay: float = 0.0
    balanced: bool = False
    keep_best: bool = True
    patience: int | None = None


@dataclass
class CacheConfig:
    features: bool = False
    folder: str | None = None


@dataclass
class Config(BaseConfig):
    KIND = "video"

    model: ModelConfig = field(default_factory=ModelConfig)
    head: HeadConfig = field(default_factory=HeadConfig)
    input: InputConfig = field(default_factory=InputConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    labels: LabelSpace = field(default_factory=LabelSpace)
    plugins: dict[str, Any] = field(default_factory=dict)  # each plug-in's own settings, by its name

    def __post_init__(self) -> None:
        _validate(self)

    @classmethod
    def upgraded(cls, layer: Layer) -> Layer:
        """Format 1 listed the labelled classes as `model.labelled`, which was empty for all 64."""
        model = layer.get("model")
        if not isinstance(model, Mapping) or "labelled" not in model:
            return layer
        labels = {"labels": {"classes": model["labelled"]}} if model["labelled"] else {}
        return {**layer, "model": {key: value for key, value in model.items() if key != "labelled"}, **labels}

    @classmethod
    def from_layers(cls, source: str, *layers: Layer) -> Self:
        """Also checks the settings of plug-ins. Those that the model does not use are dropped, as a sweep needs."""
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
        """Format 1 ignored `factorised_places` without `factorised_slots`."""
        config = super().from_dict(stored)
        config.head.factorised_places &= config.head.factorised_slots
        return config

    def without_paths(self) -> Self:
        backbone, weights, init = self.model.backbone, self.model.weights, self.model.init
        source, colon, name = backbone.partition(":")
        backbone = source + colon + _without_folder(name)
        model = replace(self.model, backbone=backbone, weights=_file_name(weights), init=init and _file_name(init))
        cache, plugins = replace(self.cache, folder=None), _without_folder(self.plugins)
        return replace(super().without_paths(), model=model, cache=cache, plugins=plugins)

    @property
    def named_parts(self) -> list[tuple[str, str]]:
        """The kind and the name of each part that may be a plug-in."""
        return [
            ("backbone", self.model.backbone),
            ("head", self.head.kind),
            *(("loss", name) for name, weight in self.loss.extra.items() if weight),
            *(("augmentation", name) for name, probability in self.augment.extra.items() if probability),
        ]

    def used_plugins(self, *kinds: str) -> list[registry.Part]:
        """Those of some kinds, or of all, that this config names and that are loaded."""
        found = (registry.parts(kind).get(name) for kind, name in self.named_parts if not kinds or kind in kinds)
        return [part for part in found if part and part.origin]

    def plugin_keys(self, kind: str) -> list[str]:
        """A fingerprint of the code and the settings of each plug-in of a kind, for the keys of caches."""
        return [
            fingerprint(part.name, part.fingerprint, self.plugins.get(part.name)) for part in self.used_plugins(kind)
        ]

    def part(self, kind: str, name: str, key: str) -> Callable[..., Any]:
        """A registered class or function, bound to its settings. `key` is the setting that names it."""
        found = registry.find(kind, name, key)
        return found.bound(self.plugins.get(name, {}) if found.origin else {})

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that this model learns and scores: those of its branch that the dataset labels."""
        return self.labels.branch_classes(self.model.branch)

    @property
    def augmentation(self) -> AugmentConfig:
        """`augment`, without the flip if its effect on the labels is not known."""
        return self.augment if self.labels.mirror_columns else replace(self.augment, flip=0.0)

    @property
    def trunk_is_fixed(self) -> bool:
        """Whether training changes neither the trunk's weights nor its statistics."""
        return self.trunk_mode in ("calibrated", "fixed")

    @property
    def caches_features(self) -> bool:
        return self.cache.features and self.trunk_is_fixed

    @property
    def trunk_mode(self) -> str:
        """`model.trunk`, with `auto` resolved."""
        if self.model.trunk != "auto":
            return self.model.trunk
        if self.model.init:
            return "fixed"
        return "trained" if self.model.weights == "random" else "calibrated"

    def switched_off(self) -> list[str]:
        """A line for each setting that is asked for but cannot apply."""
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


_RANGES = {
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
    ranges = {f"augment.extra.{name}": (0, 1.0) for name in config.augment.extra}
    ranges |= {f"loss.extra.{name}": (0, 1e6) for name in config.loss.extra}
    config.require(_RANGES | ranges, {"model.trunk": ("auto", "calibrated", "fixed", "drifting", "trained")})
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
    """With either kind of slash."""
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
    return (is_path and _file_name(value)) or value
