"""The metadata of a saved model, called its card. Reading it does not import torch."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path

from road_aar import __version__
from road_aar.config.base import BaseConfig
from road_aar.config.video import Config
from road_aar.errors import UserError
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.footage import Footage, share_frames
from road_aar.storage.model_metadata import FORMAT_VERSION, read_metadata
from road_aar.storage.outputs import signature


@dataclass
class Lineage:
    """A record of the data that a model was trained on, including the data of the models it was initialised from."""

    splits: list[str] = field(default_factory=list)
    clips: list[str] = field(default_factory=list)  # the clips' ids, unless the ids are paths
    footage: list[str] = field(default_factory=list)  # content fingerprints, which decide whether a clip is held out
    # A clip whose id has one of these hashes counts as seen, whatever its content. They cover the clips of published
    # datasets, and clips for which format 1 recorded an id instead of content. None means the hashes of all `clips`.
    id_hashes: list[str] | None = None
    # An imported checkpoint was trained on these TACO splits. Their clips are not listed individually.
    assumed_splits: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # stored frame sizes, such as 256x768
    frequencies: dict[str, float] = field(default_factory=dict)  # each class's frequency in the training clips
    seconds: float = 5.0  # the 90th percentile of the training clips' durations
    fps: float = 20.0  # the frame rate of the training clips
    synthetic: bool = False
    clip_count: int = 0  # the number of clips that this model itself trained on; 0 if that was not recorded
    chosen_on_val: bool = False  # if true, val mAP chose the epoch, so `footage` and `id_hashes` include the val clips

    @property
    def seen_id_hashes(self) -> list[str]:
        """Return the hashes of the clip ids that count as seen: `id_hashes`, or else the hashes of `clips`."""
        return list(map(id_hash, self.clips)) if self.id_hashes is None else self.id_hashes

    def has_seen(self, split: str, ids: Sequence[str], footage: Iterable[Footage] = ()) -> bool:
        """Return whether any of the given clips was used to train the model or to choose its epoch.

        A clip matches by its id or by sharing frames with the recorded footage. If `split` is one of
        `assumed_splits`, the answer is always true.
        """
        if split in self.assumed_splits or share_frames(self.footage, footage):
            return True
        seen = set(self.seen_id_hashes)
        return bool(seen) and not seen.isdisjoint(map(id_hash, ids))

    def without_paths(self) -> Lineage:
        """Return a lineage that is safe to save, with clip ids replaced by their hashes if they might be paths.

        Format 1 listed a CSV dataset's clips by their paths. A lineage that already has `id_hashes` is returned as
        it is.
        """
        if self.id_hashes is not None:
            return self
        return replace(self, clips=[], id_hashes=sorted(self.seen_id_hashes))


@cache
def id_hash(clip_id: str) -> str:
    """Return the hash that stands for a clip id in `Lineage.id_hashes`."""
    return fingerprint(clip_id)


@dataclass
class Card[C: BaseConfig]:
    """The metadata that is stored with a model's weights: its config, its training data and how it was made."""

    config: C
    lineage: Lineage
    epoch: int
    digest: str  # the checksum of the weights
    thresholds: dict[str, float] = field(default_factory=dict)  # each class's decision threshold, chosen on val
    made_by: str = "train"  # the command that wrote the model
    plugins: dict[str, str] = field(default_factory=dict)  # the file or package of each plug-in, by the plug-in's name
    plugin_code: dict[str, str] = field(default_factory=dict)  # a fingerprint of each plug-in's source code

    def metadata(self) -> dict[str, str]:
        """Return the card as the string mapping for a safetensors header. Its config and lineage omit local paths."""
        return {
            "format_version": str(FORMAT_VERSION),
            "road_aar": __version__,
            "made_by": signature(self.made_by),
            "kind": self.config.KIND,
            "config": json.dumps(asdict(self.config.without_paths())),
            "classes": json.dumps(self.config.classes),
            "lineage": json.dumps(asdict(self.lineage.without_paths())),
            "epoch": str(self.epoch),
            "digest": self.digest,
            "thresholds": json.dumps(self.thresholds),
            "plugins": json.dumps(self.plugins),
            "plugin_code": json.dumps(self.plugin_code),
        }


def read_card(path: Path) -> Card[Config]:
    """Read the card of a saved video model, without loading its weights."""
    return read_card_as(Config, path)


def read_card_as[C: BaseConfig](schema: type[C], path: Path) -> Card[C]:
    """Read the card of a saved model whose config has the type `schema`, without loading its weights.

    Raises `UserError` if the file holds another kind of model, or if its metadata is damaged.
    """
    metadata = read_metadata(path, schema.KIND)
    try:
        config = schema.from_dict(json.loads(metadata["config"]))
        lineage, thresholds = Lineage(**json.loads(metadata["lineage"])), dict(json.loads(metadata["thresholds"]))
        plugins, code = (dict(json.loads(metadata.get(key, "{}"))) for key in ("plugins", "plugin_code"))
        epoch, digest = int(metadata["epoch"]), metadata["digest"]
        return Card(config, lineage, epoch, digest, thresholds, plugins=plugins, plugin_code=code)
    except (TypeError, ValueError, KeyError, UserError) as error:
        raise UserError(f"{path} has damaged metadata: {error}.") from error
