"""The sections of a video model's config, with each setting's meaning. The defaults are the first-place paper's.

`python -m tools.write_reference` copies each field's `doc` into docs/reference/settings.md.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from road_aar.config.base import LoopConfig
from road_aar.config.crop import NO_CROP, Crop
from road_aar.labels.space import STANDARD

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
