"""A saved model or a trained ensemble, as one thing: its files, their fusion and its thresholds. No torch."""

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
from road_aar.ensemble.fusion import Checkpoint, Node, fuse, fusion_tree
from road_aar.ensemble.members import existing_sources
from road_aar.ensemble.recipe import load_recipe
from road_aar.errors import UserError
from road_aar.models.card import read_card
from road_aar.scoring.scores import Scores
from road_aar.scoring.thresholds import DEFAULT
from road_aar.storage.files import read_record
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.run_folder import model_file

if TYPE_CHECKING:
    from road_aar.models.video_model import VideoModel

log = logging.getLogger(__name__)

RECIPE_FILE = "fused.yaml"  # that `run` leaves, with its overrides written in


@dataclass
class ModelSet:
    files: dict[Checkpoint, Path]
    tree: Node
    classes: Sequence[str]
    windows: str = "all"

    def __post_init__(self) -> None:
        self.cards = [read_card(path) for path in self.files.values()]
        # Unless the ensemble has its own, thresholds are fused as scores are.
        own = [[[card.thresholds.get(name, DEFAULT) for name in card.config.classes]] for card in self.cards]
        self.thresholds = dict(zip(self.classes, self.fused(list(map(np.array, own)))[0].tolist(), strict=True))

    def use_crop(self, crop: str) -> None:
        """Replace the crop that each model remembers."""
        for card in self.cards:
            card.config.input.crop = str(Crop.parse(crop))

    def load(self, path: Path) -> VideoModel:
        """One of the models, with the crop that is in use."""
        from road_aar.models.saved import load_model

        model = load_model(path)
        model.config.input.crop = self.cards[list(self.files.values()).index(path)].config.input.crop
        return model

    def segment_seconds(self, requested: float | None) -> float:
        if requested is not None and not 0.2 <= requested <= 3600:
            raise UserError(f"A segment cannot be {requested} seconds. It must be 0.2 to 3600.")
        return requested or self.cards[0].lineage.seconds

    def frame_rate(self, requested: float | None) -> float:
        """Of frames that do not state one."""
        if requested is not None and not 0.01 <= requested <= 1000:
            raise UserError(f"fps is {requested}, but must be from 0.01 to 1000.")
        return requested or self.cards[0].lineage.fps

    def report_assumed_rate(self, requested: float | None, clips: Sequence[Clip]) -> None:
        if requested is None and any(clip.path.is_dir() for clip in clips):
            rate = self.frame_rate(None)
            log.info("Folders of frames are taken to have %g frames a second. If that is wrong, give --fps.", rate)

    @property
    def identity(self) -> str:
        """A fingerprint of the models' weights, and of how their scores are fused."""
        count = len(self.cards)
        probe = [np.full((1, len(card.config.classes)), (n + 1) / (count + 1)) for n, card in enumerate(self.cards)]
        fused = self.fused(probe)[0].astype(float).round(4).tolist()
        return fingerprint([card.digest for card in self.cards], list(self.classes), fused, self.windows)

    @property
    def track_model(self) -> Path | None:
        """The one that names the agents: of those that read tracks, the last with the most classes."""
        pairs = zip(self.files.values(), self.cards, strict=True)
        found = {len(card.config.classes): path for path, card in pairs if card.config.model.reads_tracks}
        return found[max(found)] if found else None

    def fused(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """From each model's (rows, own classes) to (rows, classes)."""
        ids = list(map(str, range(len(tables[0]))))
        parts = (Scores(ids, list(card.config.classes), table) for card, table in zip(self.cards, tables, strict=True))
        return fuse(self.tree, dict(zip(self.files, parts, strict=True))).table(ids, self.classes)


def open_model_set(model: Path, runs: Path | None = None) -> ModelSet:
    """`model` is a saved model, a run folder, the folder that `run` left, or with `runs`, a recipe."""
    if (model / RECIPE_FILE).is_file():
        model_set = open_model_set(model / RECIPE_FILE, model / "runs")
        model_set.thresholds |= read_record(model / "metrics.json", thresholds=dict)["thresholds"]
        return model_set
    if runs:
        recipe = load_recipe(str(model), data=_trained_on(model, runs))
        files = {key: source.model for key, source in existing_sources(recipe, runs).items()}
        return ModelSet(files, fusion_tree(recipe), recipe.classes, recipe.windows)
    if model.suffix in (".yaml", ".yml") or (not model.exists() and str(model) in yaml_layers.built_in("ensembles")):
        raise UserError(f"{model} is a recipe. Say where its members are, with --runs DIR.")
    path = model_file(model)
    return ModelSet({("", 0): path}, Node("", checkpoint=("", 0)), read_card(path).config.classes)


def _trained_on(recipe: Path, runs: Path) -> DataSettings | None:
    """The label space of a recipe's members, unless the recipe records its own."""
    stored = yaml_layers.read_yaml(yaml_layers.find_yaml(str(recipe), "ensembles"))
    backbones = stored.get("backbones")
    if stored.get("labels") or not isinstance(backbones, dict):
        return None
    members = [path for label in backbones for path in sorted(runs.glob(f"{label}-*/epoch-*.safetensors"))]
    return DataSettings(read_card(members[0]).config.labels) if members else None
