"""A recipe, resolved: which models to train and which of their epochs to fuse."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import yaml

from road_aar.config import yaml_layers
from road_aar.config.video import Config, branch_classes
from road_aar.config.yaml_layers import Layer
from road_aar.ensemble.recipe_file import Family, RecipeFile, WarmStart, validate
from road_aar.errors import UserError
from road_aar.labels.atomic_activities import CLASSES, STANDARD
from road_aar.models.card import read_card
from road_aar.runtime import distributed
from road_aar.storage.files import user_path, write_bytes
from road_aar.storage.run_folder import model_file
from road_aar.training.video.jobs import config_layer

_SET_BY_RECIPE = {("input", "frames"): "lengths", ("model", "branch"): "branches"}


@dataclass
class Member:
    backbone: str
    branch: str
    config: Config
    epochs: list[int]  # those that are fused
    parent: Member | None = None  # the member that it starts from
    file: Path | None = None  # of a saved model, which is not trained
    average: bool = False  # its epochs' weights are averaged, in place of their scores

    @property
    def name(self) -> str:
        return f"{self.backbone}-{self.branch}-{self.config.input.frames}"


@dataclass(kw_only=True)
class Recipe(RecipeFile):
    """With its overrides and configs written in, and all its `classes` listed."""

    name: str
    members: list[Member]


def load_recipe(name: str, overrides: Sequence[str] = (), classes: Sequence[str] = CLASSES) -> Recipe:
    """A built-in recipe or a YAML file, for a dataset that labels `classes`.

    An override is a key of the recipe (`windows=middle`), of one backbone (`x3d.lengths=[16]`), of one
    backbone's configs (`x3d.model.weights=FILE`) or of all configs (`train.epochs=10`).
    """
    path = yaml_layers.find_yaml(name, "ensembles")
    stored, given = yaml_layers.read_yaml(path), dict(yaml_layers.parse_overrides(overrides))
    own = {key.name: given.pop(key.name) for key in fields(RecipeFile) if key.name in given}
    labels = list(yaml_layers.build(RecipeFile, name, stored, own).backbones)
    by_label = {label: given.pop(label) for label in labels if isinstance(given.get(label), dict)}
    keys = [key.name for key in fields(Family)]
    families = {label: {key: layer.pop(key) for key in keys if key in layer} for label, layer in by_label.items()}
    recipe = yaml_layers.build(RecipeFile, name, stored, own, {"backbones": families})
    try:
        validate(recipe)
        recipe.classes = [each for each in branch_classes(recipe.classes or STANDARD) if each in classes]
        if not recipe.classes:
            raise UserError("the dataset labels none of its classes.")
        members = []
        for label, family in recipe.backbones.items():
            layers: list[Layer] = [given, by_label.get(label, {})]
            members += _members(label, family, recipe, path.parent, layers, "epochs" in families.get(label, {}))
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    return Recipe(**vars(recipe), name=name, members=members)


def write_recipe(recipe: Recipe, path: Path) -> None:
    content = asdict(RecipeFile(**{key.name: getattr(recipe, key.name) for key in fields(RecipeFile)}))
    if len(recipe.classes) == len(CLASSES):
        del content["classes"]
    distributed.on_main(lambda: write_bytes(path, yaml.safe_dump(content, sort_keys=False).encode()))


def _members(
    label: str, family: Family, recipe: RecipeFile, folder: Path, overrides: list[Layer], epochs_given: bool
) -> list[Member]:
    """Also writes the config and the overrides into `family`, which then holds wherever it is stored."""
    if family.saved:
        file = model_file(folder / user_path(family.saved))
        family.saved, card = str(file.resolve()), read_card(file)
        branch = card.config.model.branch
        return [Member(label, branch if isinstance(branch, str) else "subset", card.config, [card.epoch], file=file)]
    source = family.config or label
    for (section, key), instead in _SET_BY_RECIPE.items():
        if any(f"{section}.{key}" in yaml_layers.flatten(layer) for layer in (family.set, *overrides)):
            raise UserError(f"in a recipe, {section}.{key} comes from {label}.{instead}. Set that.")
    base = [config_layer(source, folder) if family.config else {}, family.set]

    def resolve(stage: Family | WarmStart) -> tuple[Config, list[int]]:
        config = yaml_layers.build(Config, source, *base, stage.set, *overrides)
        planned = config.train.epochs
        if overrides != [{}, {}] and not (epochs_given and stage is family):
            planned = yaml_layers.build(Config, source, *base, stage.set).train.epochs
        if outside := [epoch for epoch in stage.epochs if not 1 <= epoch <= planned]:
            raise UserError(f"{label} fuses epoch {outside[0]}, but trains epochs 1 to {planned}.")
        # When the command line changes the training's length, the fused epochs keep their place in it.
        return config, sorted({-(-epoch * config.train.epochs // planned) for epoch in stage.epochs or [planned]})

    cold = resolve(family)
    warm = resolve(family.warm_start) if family.warm_start else cold
    for stage, (_, epochs) in ((family, cold), (family.warm_start, warm)):
        if stage:
            stage.set, stage.epochs = yaml_layers.merged(stage.set, *overrides), epochs
    family.config = None
    family.set = yaml_layers.merged(base[0], family.set, {"model": {"backbone": cold[0].model.backbone}})
    for section, key in _SET_BY_RECIPE:
        family.set.get(section, {}).pop(key, None)
    family.lengths = lengths = family.lengths or [cold[0].input.frames]

    def member(branch: str, length: int, parent: Member | None) -> Member:
        config, epochs = warm if parent else cold
        model = replace(config.model, branch=recipe.subsets.get(branch, branch))
        config = replace(config, model=model, input=replace(config.input, frames=length)).within(recipe.classes)
        return Member(label, branch, config, epochs, parent, average=family.average and len(epochs) > 1)

    first = member(STANDARD, lengths[0], None) if family.warm_start else None
    return [
        first if first and (branch, length) == (STANDARD, lengths[0]) else member(branch, length, first)
        for length in lengths
        for branch in family.branches
        if not set(branch_classes(recipe.subsets.get(branch, branch))).isdisjoint(recipe.classes)
    ]
