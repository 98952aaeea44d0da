"""What a saved model says about itself. Reading it needs no torch."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from road_aar import __version__
from road_aar.config.base import BaseConfig
from road_aar.config.video import Config
from road_aar.errors import UserError
from road_aar.storage.model_metadata import FORMAT_VERSION, read_metadata


@dataclass
class Lineage:
    """What a model has learned from, with the models that it started from."""

    splits: list[str] = field(default_factory=list)
    clips: list[str] = field(default_factory=list)
    # TACO splits that an imported checkpoint trained on, whose clips are not listed.
    assumed_splits: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # stored frame sizes, such as 256x768
    frequencies: dict[str, float] = field(default_factory=dict)  # of each class among the training clips
    seconds: float = 5.0  # nine in ten training clips are no longer than this
    fps: float = 20.0  # of the training clips
    synthetic: bool = False

    def has_seen(self, split: str, ids: Sequence[str]) -> bool:
        return split in self.assumed_splits or not set(ids).isdisjoint(self.clips)


@dataclass
class Card[C: BaseConfig]:
    config: C
    lineage: Lineage
    epoch: int
    digest: str  # of the weights
    thresholds: dict[str, float] = field(default_factory=dict)  # by class, chosen on val

    def metadata(self) -> dict[str, str]:
        return {
            "format_version": str(FORMAT_VERSION),
            "road_aar": __version__,
            "kind": self.config.KIND,
            "config": json.dumps(asdict(self.config)),
            "classes": json.dumps(self.config.classes),
            "lineage": json.dumps(asdict(self.lineage)),
            "epoch": str(self.epoch),
            "digest": self.digest,
            "thresholds": json.dumps(self.thresholds),
        }


def read_card(path: Path) -> Card[Config]:
    return read_card_as(Config, path)


def read_card_as[C: BaseConfig](schema: type[C], path: Path) -> Card[C]:
    metadata = read_metadata(path, schema.KIND)
    try:
        config = schema.from_dict(json.loads(metadata["config"]))
        lineage, thresholds = Lineage(**json.loads(metadata["lineage"])), dict(json.loads(metadata["thresholds"]))
        return Card(config, lineage, int(metadata["epoch"]), metadata["digest"], thresholds)
    except (TypeError, ValueError, KeyError, UserError) as error:
        raise UserError(f"{path} has damaged metadata: {error}.") from error
