"""The settings of a spiking model. The defaults are the paper's for classification; docs/events.md explains them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from road_aar.config import yaml_layers
from road_aar.config.base import BaseConfig, LoopConfig
from road_aar.errors import UserError

SHIPPED = "configs/events"
DATASETS = ("dvs_gesture", "cifar10_dvs", "ncaltech101", "ncars", "nmnist", "gen1")
CORRUPTIONS = ("geo", "drop", "shape", "polygons", "erase")


@dataclass
class DataConfig:
    dataset: str = "dvs_gesture"
    bins: int = 10
    size: list[int] = field(default_factory=lambda: [80, 80])
    window_ms: int = 125
    classes: list[str] = field(default_factory=list)  # found in the training split


@dataclass
class NetworkConfig:
    blocks: list[int] = field(default_factory=lambda: [3, 4, 6, 3])
    width: int = 64
    stem_stride: int = 1


@dataclass
class AugmentConfig:
    shift: int = 7
    flip: float = 0.5
    degrees: float = 15
    zoom: float = 0.8
    mix: float = 0.0
    drop: float = 0.0
    shape: float = 0.5
    shape_size: float = 30
    polygons: bool = False


@dataclass
class CorruptionConfig:
    shape_size: float = 30


@dataclass
class TrainConfig(LoopConfig):
    epochs: int = 200
    batch_size: int = 32
    lr: float = 1.56e-4
    weight_decay: float = 1e-4
    schedule: str = "cosine"
    keep_every: int = 50
    validate_every: int = 10


@dataclass
class EventConfig(BaseConfig):
    KIND = "events"

    data: DataConfig = field(default_factory=DataConfig)
    model: NetworkConfig = field(default_factory=NetworkConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    test: CorruptionConfig = field(default_factory=CorruptionConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        ranges = {
            "data.bins": (1, 256),
            "data.window_ms": (1, 60_000),
            "model.width": (2, 512),
            "model.stem_stride": (1, 4),
        }
        ranges |= {f"augment.{key}": (0, 1) for key in ("flip", "zoom", "mix", "drop", "shape")}
        ranges |= {"augment.shift": (0, 1000), "augment.degrees": (0, 180)}
        self.require(
            ranges | {f"{key}.shape_size": (3, 1000) for key in ("augment", "test")}, {"data.dataset": DATASETS}
        )
        size, blocks = self.data.size, self.model.blocks
        if len(size) != 2 or not 16 <= min(size) <= max(size) <= 2048:
            raise UserError("data.size must be [height, width], from 16 to 2048 pixels.")
        if len(blocks) not in ((4,) if self.detects else range(1, 7)) or not 1 <= min(blocks) <= max(blocks) <= 64:
            raise UserError("model.blocks must list 1 to 64 for each stage: four for Gen1, and otherwise up to six.")
        if self.detects and self.augment.mix:
            raise UserError("EventMix mixes class labels, and cannot mix boxes. Set augment.mix=0.")

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.data.classes)

    @property
    def detects(self) -> bool:
        return self.data.dataset == "gen1"

    @property
    def size(self) -> tuple[int, int]:
        return self.data.size[0], self.data.size[1]


def load_config(name: str, overrides: Sequence[str] = ()) -> EventConfig:
    layers = yaml_layers.read_yaml(yaml_layers.find_yaml(name, SHIPPED)), yaml_layers.parse_overrides(overrides)
    return EventConfig.from_layers(name, *layers)
