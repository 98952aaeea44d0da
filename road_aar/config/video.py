"""The settings of one video model. The defaults are the first-place paper's.

`python -m tools.write_reference` copies each field's `doc` into docs/reference/settings.md.
"""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any, NamedTuple, Self

from road_aar.config import registry
from road_aar.config.base import BaseConfig, Choices, LoopConfig, Ranges
from road_aar.config.crop import NO_CROP, Crop
from road_aar.config.yaml_layers import Layer
from road_aar.errors import UserError, suggestion
from road_aar.labels.space import STANDARD, LabelSpace
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.limits import MAX_SIDE, MAX_WINDOW

TRAINABLE_SPLITS = ("train", "val")
BUILT_IN_WEIGHTS = ("pretrained", "random")  # the values of `model.weights` that are not paths


@dataclass
class ModelConfig:
    """The backbone, its initial weights, which parts of it train, and the classes that the model learns."""

    backbone: str = field(
        default="x3d_m",
        doc="The network that extracts features: a built-in one or a plug-in's name. See docs/models.md#backbones.",
    )
    weights: str = field(
        default="pretrained",
        doc="The backbone's initial weights: `pretrained` (downloaded once), `random`, a file in the publisher's "
        "layout, or a saved model, of which only the backbone is taken.",
    )
    init: str | None = field(
        default=None, doc="A saved model or run folder that the whole model starts from, in place of `model.weights`."
    )
    trunk: str = field(
        default="auto",
        doc="Whether the backbone's early stages train, and what happens to their BatchNorm statistics. See "
        "docs/models.md#trunk-and-tail.",
    )
    train_blocks: int | None = field(
        default=None,
        doc="How many of the backbone's last stages form the tail, which trains. `null` takes the backbone's own "
        "default.",
    )
    branch: Any = field(
        default=STANDARD,
        doc="The classes that the model learns: `standard` (all), `vehicle_single`, `vehicle_group`, "
        "`pedestrian_single`, `pedestrian_group`, a branch of `labels.yaml`, or a list such as `['Z1-Z4:C+', "
        "'C1-C2:P']`.",
    )
    architecture: dict[str, Any] = field(
        default_factory=dict,
        doc="The shape of an `hf:` backbone. Training copies it from the checkpoint's `config.json`, so leave it "
        "unset.",
    )

    @property
    def reads_tracks(self) -> bool:
        """Return whether the backbone takes road users' tracks, and not pixels."""
        return self.backbone.partition(":")[0] == "tracks"


@dataclass
class HeadConfig:
    """The head, which turns the backbone's features into a score for each class."""

    kind: str = field(
        default="slots", doc="`slots` (Action-slot), `pooled` (the plain baseline), `tracks`, or a plug-in's name."
    )
    width: int = field(default=256, doc="The width of the head's tokens and slots. The pooled head does not use it.")
    dropout: float = field(default=0.5, doc="The head's dropout probability.")
    factorised_slots: bool = field(
        default=False,
        doc="Build each slot and its output weights from a learned agent part plus a learned route part. The "
        "official slots are fixed noise.",
    )
    fourier_positions: bool = field(
        default=False, doc="Add sines and cosines of time, row and column, at four octaves, to the position encoding."
    )
    attention_mass: bool = field(
        default=False,
        doc="Add a learned multiple of log(65 x the slot's mean attention) to each slot's logit. The official head "
        "divides that attention mass away.",
    )
    factorised_places: bool = field(
        default=False,
        doc="Also give each slot a learned part for its origin and one for its destination. It needs "
        "`head.factorised_slots`.",
    )


class WindowLength(NamedTuple):
    """The number of frames in a window, and how they are sampled from a clip."""

    frames: int
    spread: bool = False  # If true, a clip has one window, spread evenly from its start to its end.


class FrameFormat(NamedTuple):
    """How stored frames become a model's input, before any upsampling."""

    size: tuple[int, int]  # height, width
    stretch: bool = False  # If true, frames of another shape are distorted, and not cut or padded.
    crop: Crop = NO_CROP


@dataclass
class InputConfig:
    """How frames are sampled from a clip and scaled for the model."""

    frames: int = field(default=16, doc="The number of frames in a window. See docs/data.md#windows.")
    size: list[int] = field(default_factory=lambda: [256, 768], doc="The height and width at which frames are read.")
    upsample: int = field(
        default=2,
        doc="The factor by which frames are enlarged after reading, to at most 4096 pixels a side. For TACO's "
        "full-size frames, set `input.size=[512,1536] input.upsample=1`.",
    )
    stretch: bool = field(
        default=False,
        doc="Distort frames of another shape to `input.size`, in place of cutting or padding them. nuScenes and "
        "OATS turn it on.",
    )
    spread: bool = field(
        default=False,
        doc="Give each clip one window, spread evenly from its start to its end, in place of several at one stride.",
    )
    crop: str = field(
        default="none", doc="The edges of each frame to leave out, as in `bottom=20%,top=5%`. `train --crop` sets it."
    )

    @property
    def window(self) -> WindowLength:
        """Return the window's length and whether it is spread over the whole clip."""
        return WindowLength(self.frames, self.spread)

    @property
    def frame_format(self) -> FrameFormat:
        """Return the size, stretch and crop with which frames are read."""
        return FrameFormat(self.read_size, self.stretch, Crop.parse(self.crop))

    @property
    def read_size(self) -> tuple[int, int]:
        """Return the (height, width) at which frames are read, before any upsampling."""
        return self.size[0], self.size[1]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Return the (frames, height, width) that the backbone sees, after upsampling."""
        return self.frames, self.size[0] * self.upsample, self.size[1] * self.upsample


@dataclass
class AugmentConfig:
    """The augmentation of training clips."""

    epochs: int | None = field(default=50, doc="Augment only this many first epochs. `null` augments all.")
    flip: float = field(default=0.5, doc="The probability that a clip is flipped horizontally, with its labels.")
    cutout: float = field(default=0.5, doc="The probability that Cutout covers a square of a clip.")
    cutout_size: float = field(default=0.25, doc="The side of Cutout's square, as a share of the frame's height.")
    shapes: float = field(
        default=0.0, doc="The probability that a clip gets ShapeAug's moving occluders. See docs/events.md#for-video."
    )
    shape_size: float = field(
        default=0.5, doc="The size of ShapeAug's largest shape, as a share of the frame's height."
    )
    polygons: bool = field(default=False, doc="Make ShapeAug draw polygons on curved paths.")
    extra: dict[str, float] = field(
        default_factory=dict, doc="The probability of each plug-in augmentation, by name: `augment.extra.NAME=0.5`."
    )


@dataclass
class LossConfig:
    """The terms of the loss and their weights."""

    activity: float = field(
        default=1.0, doc="The weight of the activity term, the binary cross-entropy of the classes."
    )
    ego: float = field(
        default=0.5, doc="The weight of the ego term, which predicts the road that the ego vehicle ends on."
    )
    absent_attention: float = field(
        default=1.0, doc="The weight of the term that keeps the slots of absent classes from attending anywhere."
    )
    background: float = field(
        default=0.5, doc="The weight of the term that makes the background slot's attention follow the masks."
    )
    positive_weight: float = field(default=10.0, doc="The weight of a positive label within the activity term.")
    enlarge_attention: bool = field(
        default=True, doc="Score attention at the masks' 32x96, as the official code does, and not on its own grid."
    )
    auxiliary: float = field(
        default=0.0,
        doc="The weight of extra targets that are derived from the labels: whether each route occurs, whether each "
        "kind of agent does, and whether a single agent or a group does.",
    )
    teacher: float = field(
        default=0.8,
        doc="For `distill`: the share of the activity term that follows the ensemble's scores at the start. See "
        "docs/ensembles.md#one-model-in-its-place.",
    )
    extra: dict[str, float] = field(
        default_factory=dict, doc="The weight of each plug-in loss, by name: `loss.extra.NAME=1`."
    )


@dataclass
class TrainConfig(LoopConfig):
    """The training loop and the optimiser."""

    splits: list[str] = field(
        default_factory=lambda: ["train"],
        doc="The splits to train on. With `[train,val]`, val scores are marked as not held out.",
    )
    backbone_lr_scale: float = field(default=1.0, doc="The backbone's learning rate, as a multiple of the head's.")
    calibration_clips: int = field(
        default=64, doc="The number of training clips on which a trunk's BatchNorm statistics are re-estimated."
    )
    teacher_views: int = field(
        default=4, doc="For `distill`: the number of augmented views of each clip that the teachers score."
    )
    windows: int | None = field(
        default=None, doc="Draw from this many evenly spread windows of each clip. `null` draws from all."
    )
    accumulate: int = field(
        default=1,
        doc="Split each batch into this many micro-batches, to save memory. See "
        "docs/configuration.md#splitting-a-batch.",
    )
    freeze_batch_norm: bool = field(default=False, doc="Keep the BatchNorm statistics that the model starts with.")
    ema_decay: float = field(
        default=0.0,
        doc="Validate and save a moving average of the weights and BatchNorm statistics, with a decay such as "
        "0.999. 0 turns it off. The decay at step n is at most (1 + n) / (10 + n).",
    )
    balanced: bool = field(
        default=False,
        doc="Draw a class and then one of its clips, in place of taking each clip once an epoch. Clips with no "
        "class count as one more class.",
    )
    keep_best: bool = field(
        default=True,
        doc="Keep the epoch with the highest val mAP as `best.safetensors`. See docs/configuration.md#the-best-epoch.",
    )
    patience: int | None = field(
        default=None, doc="Stop early when the best epoch lies this many epochs back. `null` never stops early."
    )


@dataclass
class CacheConfig:
    """The on-disk cache of a frozen trunk's features."""

    features: bool = field(
        default=False,
        doc="Run a frozen trunk once for each window, and keep its features on disk. See "
        "docs/configuration.md#the-feature-cache.",
    )
    folder: str | None = field(
        default=None, doc="Where those features go. `null` stands for `features/` in road-aar's cache folder."
    )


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
