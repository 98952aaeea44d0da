"""A saved model or a trained ensemble, as one thing: its files, their fusion and its thresholds. No torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from road_aar.config import yaml_layers
from road_aar.config.loading import DataSettings
from road_aar.ensemble.fusion import Checkpoint, Node, fuse, fusion_tree
from road_aar.ensemble.members import existing_sources
from road_aar.ensemble.recipe import load_recipe
from road_aar.errors import UserError
from road_aar.models.card import read_card
from road_aar.scoring.scores import Scores
from road_aar.scoring.thresholds import DEFAULT
from road_aar.storage.files import read_record
from road_aar.storage.run_folder import model_file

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
