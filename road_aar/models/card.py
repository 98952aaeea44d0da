"""What a saved model says about itself. Reading it needs no torch."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open

from road_aar import __version__
from road_aar.config import Config
from road_aar.errors import UserError

FORMAT_VERSION = 1


@dataclass
class Lineage:
    """What a model has learned from, with the models that it started from."""

    splits: list[str] = field(default_factory=list)
    clips: list[str] = field(default_factory=list)
    # TACO splits that an imported checkpoint trained on, whose clips are not listed.
    assumed_splits: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # stored frame sizes, such as 256x768
    frequencies: dict[str, float] = field(default_factory=dict)  # of each class among the training clips

    def has_seen(self, split: str, ids: Sequence[str]) -> bool:
        return split in self.assumed_splits or not set(ids).isdisjoint(self.clips)


@dataclass
class Card:
    config: Config
    lineage: Lineage
    epoch: int
    digest: str  # of the weights

    def metadata(self) -> dict[str, str]:
        return {
            "format_version": str(FORMAT_VERSION),
            "road_aar": __version__,
            "config": json.dumps(asdict(self.config)),
            "classes": json.dumps(self.config.classes),
            "lineage": json.dumps(asdict(self.lineage)),
            "epoch": str(self.epoch),
            "digest": self.digest,
        }


def _read_metadata(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise UserError(f"There is no model {path}. Give a run folder or a .safetensors file.")
    try:
        with safe_open(path, "numpy") as stream:
            metadata = stream.metadata() or {}
    except SafetensorError as error:
        raise UserError(
            f"{path} is cut short, or is not a saved model ({error}). "
            "An official Action-slot file needs `road-aar import-checkpoint` first."
        ) from error
    version = metadata.get("format_version", "")
    if not version.isdecimal() or not {"config", "lineage", "epoch", "digest"} <= metadata.keys():
        raise UserError(f"{path} is not a road-aar model. A backbone's weights are given as model.weights=FILE.")
    if int(version) > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade road-aar."
        )
    return metadata


def read_card(path: Path) -> Card:
    metadata = _read_metadata(path)
    try:
        config = Config.from_dict(json.loads(metadata["config"]))
        return Card(config, Lineage(**json.loads(metadata["lineage"])), int(metadata["epoch"]), metadata["digest"])
    except (TypeError, ValueError, KeyError, UserError) as error:
        raise UserError(f"{path} has damaged metadata: {error}.") from error
