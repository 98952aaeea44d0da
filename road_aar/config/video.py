"""The settings of one model. The defaults are the first-place paper's; docs/configuration.md explains them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from road_aar.config import yaml_layers
from road_aar.config.base import BaseConfig, LoopConfig
from road_aar.errors import UserError, suggestion
from road_aar.labels.atomic_activities import BRANCHES, CLASSES, STANDARD
from road_aar.labels.names import activity_name
from road_aar.storage.limits import MAX_SIDE, MAX_WINDOW

LABELLED_SPLITS = ("train", "val")


@dataclass
class ModelConfig:
    backbone: str = "x3d_m"
    weights: str = "pretrained"
    init: str | None = None
    trunk: str = "auto"
    train_blocks: int | None = None
    branch: Any = STANDARD
    labelled: list[str] = field(default_factory=list)  # by a dataset that does not label all classes


@dataclass
class HeadConfig:
    width: int = 256
    dropout: float = 0.5
    factorised_slots: bool = False
    fourier_positions: bool = False
    attention_mass: bool = False
    factorised_places: bool = False


@dataclass
class InputConfig:
    frames: int = 16
    size: list[int] = field(default_factory=lambda: [256, 768])
    upsample: int = 2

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


@dataclass
class TrainConfig(LoopConfig):
    splits: list[str] = field(default_factory=lambda: ["train"])
    backbone_lr_scale: float = 1.0
    calibration_clips: int = 64
    checkpointing: bool | None = None
    teacher_views: int = 4


@dataclass
class Config(BaseConfig):
    KIND = "video"

    model: ModelConfig = field(default_factory=ModelConfig)
    head: HeadConfig = field(default_factory=HeadConfig)
    input: InputConfig = field(default_factory=InputConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        _validate(self)

    @property
    def classes(self) -> tuple[str, ...]:
        labelled = self.model.labelled or CLASSES
        return tuple(name for name in branch_classes(self.model.branch) if name in labelled)

    def within(self, classes: Sequence[str]) -> Config:
        """Without the classes that a dataset does not label, which a model would learn never to see."""
        return replace(self, model=replace(self.model, labelled=list(classes) if len(classes) < len(CLASSES) else []))

    @property
    def trunk_mode(self) -> str:
        """`model.trunk`, with `auto` resolved."""
        if self.model.trunk != "auto":
            return self.model.trunk
        if self.model.init:
            return "fixed"
        return "trained" if self.model.weights == "random" else "calibrated"


def load_config(name: str, overrides: Sequence[str] = ()) -> Config:
    """A built-in config or a YAML file, with `key=value` overrides."""
    layers = yaml_layers.read_yaml(yaml_layers.find_yaml(name, "configs")), yaml_layers.parse_overrides(overrides)
    return yaml_layers.build(Config, name, *layers)


def branch_classes(branch: object) -> tuple[str, ...]:
    """The classes of a named branch or of a list of activities, in the challenge's order."""
    if isinstance(branch, str):
        if branch not in BRANCHES:
            raise UserError(f"there is no branch {branch}. {suggestion(branch, BRANCHES)}")
        return BRANCHES[branch]
    if not isinstance(branch, list) or not branch:
        raise UserError("a branch is a name, or a list of activities such as ['Z1-Z4:C+', 'C1-C2:P'].")
    names = {activity_name(str(name)) for name in branch}
    return tuple(name for name in CLASSES if name in names)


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
    "train.calibration_clips": (1, 100_000),
}


def _validate(config: Config) -> None:
    config.require(_RANGES, {"model.trunk": ("auto", "calibrated", "fixed", "drifting", "trained")})
    size = config.input.size
    if len(size) != 2 or min(size) < 16 or max(size) * config.input.upsample > MAX_SIDE:
        raise UserError(f"input.size must be [height, width], from 16 to {MAX_SIDE} pixels after upsampling.")
    splits = config.train.splits
    if not splits or len(set(splits) & set(LABELLED_SPLITS)) != len(splits):
        raise UserError(f"train.splits is {splits}, but must be [train], [val] or [train,val].")
    if not config.classes:
        raise UserError("the dataset labels none of this model's classes. Set model.branch=standard.")
    if config.model.weights == "random" and not config.model.init and config.trunk_mode != "trained":
        raise UserError("a trunk with random weights is never frozen. Leave model.trunk at auto.")
