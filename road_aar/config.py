"""The settings of one model. The defaults are the first-place paper's; docs/configuration.md explains them."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, cast

from road_aar import settings
from road_aar.errors import UserError, suggestion
from road_aar.taxonomy import BRANCHES, CLASSES, STANDARD

PRECISIONS = ("auto", "fp32", "bf16", "fp16")
LABELLED_SPLITS = ("train", "val")
MAX_FRAMES = 256
MAX_SIDE = 4096


@dataclass
class ModelConfig:
    backbone: str = "x3d_m"
    weights: str = "pretrained"
    init: str | None = None
    trunk: str = "auto"
    train_blocks: int | None = None
    fine_features: bool = False
    branch: Any = STANDARD


@dataclass
class HeadConfig:
    width: int = 256
    dropout: float = 0.5
    factorised_slots: bool = False
    fourier_positions: bool = False
    attention_mass: bool = False
    factorised_places: bool = False
    context_layers: int = 0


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


@dataclass
class LossConfig:
    activity: float = 1.0
    ego: float = 0.5
    absent_attention: float = 1.0
    background: float = 0.5
    positive_weight: float = 10.0
    enlarge_attention: bool = True
    negative_focus: float = 0.0
    auxiliary: float = 0.0
    teacher: float = 0.8


@dataclass
class TrainConfig:
    splits: list[str] = field(default_factory=lambda: ["train"])
    epochs: int = 100
    batch_size: int = 8
    lr: float = 5e-4
    backbone_lr_scale: float = 1.0
    weight_decay: float = 0.07
    schedule: str = "constant"
    muon: bool = False
    seed: int = 0
    keep_every: int = 10
    validate_every: int = 1
    calibration_clips: int = 64
    checkpointing: bool | None = None
    teacher_views: int = 4


@dataclass
class Config:
    model: ModelConfig = field(default_factory=ModelConfig)
    head: HeadConfig = field(default_factory=HeadConfig)
    input: InputConfig = field(default_factory=InputConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        _validate(self)

    @classmethod
    def from_dict(cls, stored: dict[str, dict[str, Any]]) -> "Config":
        """The inverse of `asdict`, for a config that was resolved when it was stored."""
        return cls(**{section.name: cast(type, section.type)(**stored[section.name]) for section in fields(cls)})

    @property
    def classes(self) -> tuple[str, ...]:
        return branch_classes(self.model.branch)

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
    layers = settings.read_yaml(settings.find_yaml(name, "configs")), settings.parse_overrides(overrides)
    return settings.build(Config, name, *layers)


def branch_classes(branch: object) -> tuple[str, ...]:
    """The classes of a named branch or of a list of activities, in the challenge's order."""
    if isinstance(branch, str):
        if branch not in BRANCHES:
            raise UserError(f"there is no branch {branch}. {suggestion(branch, BRANCHES)}")
        return BRANCHES[branch]
    if not isinstance(branch, list) or not branch:
        raise UserError("a branch is a name, or a list of activities such as ['Z1-Z4:C+', 'C1-C2:P'].")
    names = {"".join(str(name).split()).upper() for name in branch}
    for name in sorted(names - set(CLASSES)):
        raise UserError(f"there is no activity {name}. {suggestion(name, CLASSES)}")
    return tuple(name for name in CLASSES if name in names)


_RANGES = {
    "model.train_blocks": (0, 1000),
    "head.width": (1, 4096),
    "head.context_layers": (0, 32),
    "loss.negative_focus": (0, 10),
    "loss.auxiliary": (0, 1e6),
    "loss.teacher": (0, 1),
    "train.teacher_views": (1, 1000),
    "head.dropout": (0, 0.99),
    "input.frames": (1, MAX_FRAMES),
    "input.upsample": (1, 8),
    "augment.epochs": (0, math.inf),
    "train.seed": (0, 2**32 - 1),
    **{f"augment.{key}": (0, 1) for key in ("flip", "cutout", "cutout_size")},
    **{f"loss.{key}": (0, 1e6) for key in ("activity", "ego", "absent_attention", "background", "positive_weight")},
    **{f"train.{key}": (0, 1e30) for key in ("lr", "backbone_lr_scale", "weight_decay")},
    **{
        f"train.{key}": (1, 100_000)
        for key in ("epochs", "batch_size", "keep_every", "validate_every", "calibration_clips")
    },
}
_CHOICES = {
    "model.trunk": ("auto", "calibrated", "fixed", "drifting", "trained"),
    "train.schedule": ("constant", "one_cycle"),
}


def _validate(config: Config) -> None:
    values = settings.flatten(asdict(config))
    for key, (low, high) in _RANGES.items():
        if values[key] is not None and not low <= values[key] <= high:
            raise UserError(f"{key} is {values[key]}, but must be between {low} and {high}.")
    for key, choices in _CHOICES.items():
        if values[key] not in choices:
            raise UserError(f"{key} cannot be {values[key]}. {suggestion(values[key], choices)}")
    size = config.input.size
    if len(size) != 2 or min(size) < 16 or max(size) * config.input.upsample > MAX_SIDE:
        raise UserError(f"input.size must be [height, width], from 16 to {MAX_SIDE} pixels after upsampling.")
    splits = config.train.splits
    if not splits or len(set(splits) & set(LABELLED_SPLITS)) != len(splits):
        raise UserError(f"train.splits is {splits}, but must be [train], [val] or [train,val].")
    if config.model.weights == "random" and not config.model.init and config.trunk_mode != "trained":
        raise UserError("a trunk with random weights is never frozen. Leave model.trunk at auto.")
    branch_classes(config.model.branch)
