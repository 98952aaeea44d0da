"""The settings of a spiking model. The defaults are the ShapeAug paper's for classification.

`python -m tools.write_reference` copies each field's `doc` into docs/reference/settings.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from road_aar.config import yaml_layers
from road_aar.config.base import BaseConfig, Choices, LoopConfig, Ranges
from road_aar.errors import UserError

SHIPPED = "configs/events"
DATASETS = ("dvs_gesture", "cifar10_dvs", "ncaltech101", "ncars", "nmnist", "gen1")
CORRUPTIONS = ("geo", "drop", "shape", "polygons", "erase")
CHOICES: Choices = {"data.dataset": DATASETS}
RANGES: Ranges = {
    "data.bins": (1, 256),
    "data.window_ms": (1, 60_000),
    "model.width": (2, 512),
    "model.stem_stride": (1, 4),
    **{f"augment.{key}": (0, 1) for key in ("flip", "zoom", "mix", "drop", "shape")},
    "augment.shift": (0, 1000),
    "augment.degrees": (0, 180),
    **{f"{section}.shape_size": (3, 1000) for section in ("augment", "test")},
}


@dataclass
class DataConfig:
    """The dataset, and how its events become histograms."""

    dataset: str = field(
        default="dvs_gesture",
        doc="The dataset, which decides the reader and whether the network classifies or detects.",
    )
    bins: int = field(default=10, doc="The number of time steps in a sample's histogram.")
    size: list[int] = field(default_factory=lambda: [80, 80], doc="The height and width that histograms are scaled to.")
    window_ms: int = field(default=125, doc="For Gen1: the length of a sample's window, in milliseconds.")
    classes: list[str] = field(
        default_factory=list, doc="The class names. Training finds them in the train split, so leave it unset."
    )


@dataclass
class NetworkConfig:
    """The size of the spiking network."""

    blocks: list[int] = field(default_factory=lambda: [3, 4, 6, 3], doc="The number of blocks in each stage.")
    width: int = field(
        default=64,
        doc="The number of channels in the ResNet's first stage, or the growth rate of the detector's DenseNet.",
    )
    stem_stride: int = field(default=1, doc="The stride of the ResNet's first convolution. The detector's is fixed.")


@dataclass
class AugmentConfig:
    """The augmentation of training samples."""

    shift: int = field(default=7, doc="The largest shift of Geo, the geometric augmentation, in pixels.")
    flip: float = field(default=0.5, doc="The probability of a horizontal flip, in Geo and for the detector.")
    degrees: float = field(default=15, doc="Geo's largest rotation.")
    zoom: float = field(
        default=0.8, doc="For the detector: the probability of a zoom, which replaces Geo's shift and rotation."
    )
    mix: float = field(default=0.0, doc="The probability of EventMix, which is applied after Geo.")
    drop: float = field(default=0.0, doc="The probability of EventDrop, which is applied after EventMix.")
    shape: float = field(default=0.5, doc="The probability of ShapeAug, which is applied last.")
    shape_size: float = field(default=30, doc="The size of ShapeAug's largest shape, in pixels.")
    polygons: bool = field(default=False, doc="Make ShapeAug draw polygons on curved paths, as in ShapeAug++.")


@dataclass
class CorruptionConfig:
    """The corrupted test sets of `events evaluate --corrupt`."""

    shape_size: float = field(
        default=30, doc="The size of the largest shape for `--corrupt shape` and `--corrupt polygons`, in pixels."
    )


@dataclass
class TrainConfig(LoopConfig):
    """The training loop and the optimiser, with the ShapeAug paper's defaults."""

    epochs: int = 200
    batch_size: int = 32
    lr: float = 1.56e-4
    weight_decay: float = 1e-4
    schedule: str = "cosine"
    keep_every: int = 50
    validate_every: int = 10


@dataclass
class EventConfig(BaseConfig):
    """All settings of one spiking model. They are validated when the config is created."""

    KIND = "events"

    data: DataConfig = field(default_factory=DataConfig)
    model: NetworkConfig = field(default_factory=NetworkConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    test: CorruptionConfig = field(default_factory=CorruptionConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        self.require(RANGES, CHOICES)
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
        """Return whether the model is an object detector (for Gen1), and not a classifier."""
        return self.data.dataset == "gen1"

    @property
    def size(self) -> tuple[int, int]:
        """Return the (height, width) of the histograms."""
        return self.data.size[0], self.data.size[1]


def load_config(name: str, overrides: Sequence[str] = ()) -> EventConfig:
    """Load a built-in event config or a YAML file, and apply the `key=value` overrides."""
    layers = yaml_layers.read_yaml(yaml_layers.find_yaml(name, SHIPPED)), yaml_layers.parse_overrides(overrides)
    return EventConfig.from_layers(name, *layers)
