"""The settings and checks that video models and event models share."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, ClassVar, Self, cast

from road_aar.config import yaml_layers
from road_aar.config.yaml_layers import Layer
from road_aar.errors import UserError, suggestion

Ranges = Mapping[str, tuple[float, float]]
Choices = Mapping[str, tuple[str, ...]]

LOOP_RANGES: Ranges = {
    "train.seed": (0, 2**32 - 1),
    **{f"train.{key}": (0, 1e30) for key in ("lr", "weight_decay")},
    **{f"train.{key}": (1, 100_000) for key in ("epochs", "batch_size", "keep_every", "validate_every")},
}
TRACKERS = ("wandb", "mlflow")
LOOP_CHOICES: Choices = {"train.schedule": ("constant", "cosine", "one_cycle")}


@dataclass
class LoopConfig:
    """The settings of the training loop."""

    epochs: int = field(default=100, doc="The number of passes over the training data.")
    batch_size: int = field(
        default=8, doc="The batch size, over all processes together. An epoch's incomplete last batch is dropped."
    )
    lr: float = field(default=5e-4, doc="The learning rate, or its peak if `train.schedule` is not constant.")
    weight_decay: float = field(default=0.07, doc="The optimiser's weight decay.")
    schedule: str = field(
        default="constant",
        doc="The learning-rate schedule. `one_cycle` and `cosine` rise linearly and then fall to 0 along a cosine. "
        "`one_cycle` rises over a fifth of the steps, and `cosine` over a fortieth.",
    )
    muon: bool = field(
        default=False,
        doc="Use Muon (https://kellerjordan.github.io/posts/muon) in place of AdamW for the matrices that start "
        "random.",
    )
    seed: int = field(default=0, doc="The seed from which every random choice of the run follows.")
    keep_every: int = field(default=10, doc="Save a model every so many epochs, and after the last epoch.")
    validate_every: int = field(
        default=1,
        doc="Score the val split, if there is one, every so many epochs. A video model is validated on each clip's "
        "middle window, and also at every epoch that is saved, to choose its thresholds.",
    )
    checkpointing: bool | None = field(
        default=None,
        doc="Use activation checkpointing, which saves memory and does not change the results. `null` turns it on "
        "when a batch would fill half of the memory.",
    )
    trackers: list[str] = field(
        default_factory=list,
        doc="The experiment trackers to log to: `[wandb]`, `[mlflow]` or both. See "
        "docs/configuration.md#curves-and-trackers.",
    )


@dataclass
class BaseConfig:
    """The base class of a model's whole config. A subclass's fields are its sections, and `train` is a `LoopConfig`."""

    KIND: ClassVar[str]  # "video" or "events", which a saved model records

    if TYPE_CHECKING:

        @property
        def train(self) -> LoopConfig: ...

    @property
    def classes(self) -> tuple[str, ...]:
        """Return the names of the classes that the model scores."""
        raise NotImplementedError

    @classmethod
    def upgraded(cls, layer: Layer) -> Layer:
        """Convert settings that an earlier release stored into the current layout."""
        return layer

    @classmethod
    def from_layers(cls, source: str, *layers: Layer) -> Self:
        """Merge layers of settings into a validated config. Later layers win, and `source` names them in errors."""
        return yaml_layers.build(cls, source, *map(cls.upgraded, layers))

    @classmethod
    def from_dict(cls, stored: Layer) -> Self:
        """Rebuild a config from the output of `asdict`. Sections and keys that it lacks take their defaults."""
        stored = cls.upgraded(stored)
        return cls(
            **{section.name: cast(type, section.type)(**stored.get(section.name, {})) for section in fields(cls)}
        )

    def without_paths(self) -> Self:
        """Return a copy to store in a saved model. Models are shared, so it drops the user's paths and trackers."""
        return replace(self, train=replace(self.train, trackers=[]))  # type: ignore[call-arg]

    def require(self, ranges: Ranges, choices: Choices) -> None:
        """Raise `UserError` if a setting is outside its range or its choices, or names an unknown tracker.

        `ranges` and `choices` are keyed by dotted name, and are checked in addition to those of the training loop.
        """
        values = yaml_layers.flatten(asdict(self))
        for key, (low, high) in {**LOOP_RANGES, **ranges}.items():
            if values[key] is not None and not low <= values[key] <= high:
                raise UserError(f"{key} is {values[key]}, but must be between {low} and {high}.")
        for key, known in {**LOOP_CHOICES, **choices}.items():
            if values[key] not in known:
                raise UserError(f"{key} cannot be {values[key]}. {suggestion(values[key], known)}")
        for name in self.train.trackers:
            if name not in TRACKERS:
                raise UserError(
                    f"train.trackers cannot have {name}. {suggestion(name, TRACKERS)} TensorBoard is always on."
                )
