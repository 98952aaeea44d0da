"""One interface to a single saved model or a trained ensemble. Importing this module does not import torch."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from road_aar.config import yaml_layers
from road_aar.config.crop import Crop
from road_aar.config.loading import DataSettings
from road_aar.data.clips import Clip
from road_aar.ensemble.fusion import MemberEpoch, Node, fuse, fusion_tree
from road_aar.ensemble.members import existing_model_files
from road_aar.ensemble.recipe import load_recipe
from road_aar.errors import UserError
from road_aar.models.card import read_card
from road_aar.scoring.scores import Scores
from road_aar.scoring.thresholds import DEFAULT_THRESHOLD
from road_aar.storage.files import read_record
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.model_locations import resolve_model_file

if TYPE_CHECKING:
    from road_aar.models.video_model import VideoModel

log = logging.getLogger(__name__)

RECIPE_FILE = "fused.yaml"  # `run` writes the recipe to this file, with its overrides applied


@dataclass
class ModelSet:
    """One saved model or an ensemble of them: the files, their cards, the fusion tree and the per-class thresholds.

    The weights are not read until `load` is called.
    """

    files: dict[MemberEpoch, Path]
    tree: Node
    classes: Sequence[str]
    windows: str = "all"

    def __post_init__(self) -> None:
        """Read each model's card, and derive the set's thresholds from those of the models."""
        self.cards = [read_card(path) for path in self.files.values()]
        # The models' thresholds are fused like scores. `open_model_set` replaces them if the ensemble has its own.
        model_thresholds = [
            [[card.thresholds.get(name, DEFAULT_THRESHOLD) for name in card.config.classes]] for card in self.cards
        ]
        self.thresholds = dict(
            zip(self.classes, self.fused(list(map(np.array, model_thresholds)))[0].tolist(), strict=True)
        )

    def use_crop(self, crop: str) -> None:
        """Override the crop that is stored with each model by `crop`, such as `bottom=20%`. The files do not change."""
        for card in self.cards:
            card.config.input.crop = str(Crop.parse(crop))

    def load(self, path: Path) -> VideoModel:
        """Load the model at `path`, which is one of `files`, with any crop that `use_crop` has set."""
        from road_aar.models.saved import load_model

        model = load_model(path)
        model.config.input.crop = self.cards[list(self.files.values()).index(path)].config.input.crop
        return model

    def segment_seconds(self, requested: float | None) -> float:
        """Return the segment length in seconds: `requested`, or by default the one that is stored with the first model.

        Raises a `UserError` if `requested` is out of range.
        """
        if requested is not None and not 0.2 <= requested <= 3600:
            raise UserError(f"A segment cannot be {requested} seconds. It must be 0.2 to 3600.")
        return requested or self.cards[0].lineage.seconds

    def frame_rate(self, requested: float | None) -> float:
        """Return the frame rate to assume for folders and arrays of frames, which state none.

        It is `requested`, or by default the rate of the first model's training clips. Raises a `UserError` if
        `requested` is out of range.
        """
        if requested is not None and not 0.01 <= requested <= 1000:
            raise UserError(f"fps is {requested}, but must be from 0.01 to 1000.")
        return requested or self.cards[0].lineage.fps

    def report_assumed_rate(self, requested: float | None, clips: Sequence[Clip]) -> None:
        """Log the frame rate that is assumed, if none was requested and any of `clips` is a folder of frames."""
        if requested is None and any(clip.path.is_dir() for clip in clips):
            rate = self.frame_rate(None)
            log.info("Folders of frames are taken to have %g frames a second. If that is wrong, give --fps.", rate)

    @property
    def identity(self) -> str:
        """Return a fingerprint of the models' weights, the classes, the window sampling and how scores are fused."""
        count = len(self.cards)
        probe = [np.full((1, len(card.config.classes)), (n + 1) / (count + 1)) for n, card in enumerate(self.cards)]
        fused = self.fused(probe)[0].astype(float).round(4).tolist()
        return fingerprint([card.digest for card in self.cards], list(self.classes), fused, self.windows)

    @property
    def track_model(self) -> Path | None:
        """Return the file of the model that finds each activity's agents, or None if no model reads tracks.

        It is the track model with the most classes, and the last such model on a tie.
        """
        pairs = zip(self.files.values(), self.cards, strict=True)
        by_class_count = {len(card.config.classes): path for path, card in pairs if card.config.model.reads_tracks}
        return by_class_count[max(by_class_count)] if by_class_count else None

    def fused(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """Fuse one (rows, that model's classes) array per model, in the order of `files`, into (rows, classes)."""
        ids = list(map(str, range(len(tables[0]))))
        parts = (Scores(ids, list(card.config.classes), table) for card, table in zip(self.cards, tables, strict=True))
        return fuse(self.tree, dict(zip(self.files, parts, strict=True))).table(ids, self.classes)


def open_model_set(model: Path, runs: Path | None = None) -> ModelSet:
    """Return the `ModelSet` of a saved model, a run folder, the output folder of `run`, or a recipe.

    A recipe also needs `runs`, the folder that holds its trained members.
    """
    if (model / RECIPE_FILE).is_file():
        model_set = open_model_set(model / RECIPE_FILE, model / "runs")
        model_set.thresholds |= read_record(model / "metrics.json", thresholds=dict)["thresholds"]
        return model_set
    if runs:
        recipe = load_recipe(str(model), data=_members_data_settings(model, runs))
        files = {key: source.model for key, source in existing_model_files(recipe, runs).items()}
        return ModelSet(files, fusion_tree(recipe), recipe.classes, recipe.windows)
    if model.suffix in (".yaml", ".yml") or (not model.exists() and str(model) in yaml_layers.built_in("ensembles")):
        raise UserError(f"{model} is a recipe. Say where its members are, with --runs DIR.")
    path = resolve_model_file(model)
    return ModelSet({("", 0): path}, Node("", member_epoch=("", 0)), read_card(path).config.classes)


def _members_data_settings(recipe: Path, runs: Path) -> DataSettings | None:
    """Return data settings with the label space of the recipe's trained members in `runs`.

    Returns None if the recipe records its own label space, or if no trained member is found.
    """
    stored = yaml_layers.read_yaml(yaml_layers.find_yaml(str(recipe), "ensembles"))
    backbones = stored.get("backbones")
    if stored.get("labels") or not isinstance(backbones, dict):
        return None
    members = [path for label in backbones for path in sorted(runs.glob(f"{label}-*/epoch-*.safetensors"))]
    return DataSettings(read_card(members[0]).config.labels) if members else None
