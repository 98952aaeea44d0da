"""Loads and writes recipes, which say which models to train and which of their epochs to fuse."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import yaml

from road_aar.config import yaml_layers
from road_aar.config.loading import DataSettings, build_config, config_layer, parse_overrides, require_plugins_in_use
from road_aar.config.sections import BUILT_IN_WEIGHTS
from road_aar.config.video import Config
from road_aar.config.yaml_layers import Layer
from road_aar.ensemble.recipe_file import ALL_BRANCHES, Family, RecipeFile, WarmStart, validate
from road_aar.errors import UserError, listing, suggestion
from road_aar.labels.space import STANDARD, TACO_LABELS, LabelSpace
from road_aar.models.card import read_card
from road_aar.runtime import distributed
from road_aar.storage.files import user_path, write_bytes
from road_aar.storage.model_locations import BUILT_IN_MODELS, is_on_hub, named_model, resolve_model_file

log = logging.getLogger(__name__)

# Each of these config settings comes from the named key of a backbone's entry, and may not be set directly.
_SET_BY_RECIPE = {("input", "frames"): "lengths", ("model", "branch"): "branches"}


@dataclass
class Member:
    """One model of an ensemble: one branch of one backbone at one window length, with its config and fused epochs."""

    backbone: str
    branch: str
    config: Config
    epochs: list[int]  # the epochs whose saved models are fused
    parent: Member | None = None  # the member whose final model this one starts from
    file: Path | None = None  # set if the member is an existing saved model, which is not trained
    average: bool = False  # its epochs' weights are averaged, in place of their scores

    @property
    def name(self) -> str:
        """Return the member's name, such as `x3d-standard-16`, which is also the name of its run folder."""
        return f"{self.backbone}-{self.branch}-{self.config.input.frames}"


@dataclass(kw_only=True)
class Recipe(RecipeFile):
    """A resolved recipe: its overrides and configs are merged in, and all its `classes` and `members` are listed."""

    name: str
    members: list[Member]
    labels: LabelSpace


def load_recipe(name: str, overrides: Sequence[str] = (), data: DataSettings | None = None) -> Recipe:
    """Load a built-in recipe or a YAML file, apply `overrides`, and expand it into its members.

    The label space comes from `data`. Without `data`, it is the one that the file records, or else TACO's. An
    override is a key of the recipe (`windows=middle`), of one backbone (`x3d.lengths=[16]`), of one backbone's
    configs (`x3d.model.weights=FILE`) or of all configs (`train.epochs=10`).
    """
    path = yaml_layers.find_yaml(name, "ensembles")
    stored, config_overrides = yaml_layers.read_yaml(path), dict(parse_overrides(overrides, data))
    recipe_overrides = {
        key.name: config_overrides.pop(key.name) for key in fields(RecipeFile) if key.name in config_overrides
    }
    backbones = yaml_layers.build(RecipeFile, name, stored, recipe_overrides).backbones
    backbone_overrides = {
        label: config_overrides.pop(label) for label in backbones if isinstance(config_overrides.get(label), dict)
    }
    if unknown := config_overrides.keys() - {section.name for section in fields(Config)}:
        key = min(unknown)
        known = [*backbones, *(each.name for schema in (Config, RecipeFile) for each in fields(schema))]
        raise UserError(f"{name}: unknown key {key}. Its backbones are {listing(backbones)}. {suggestion(key, known)}")
    family_keys = [key.name for key in fields(Family)]
    family_overrides = {
        label: {key: layer.pop(key) for key in family_keys if key in layer}
        for label, layer in backbone_overrides.items()
    }
    recipe = yaml_layers.build(RecipeFile, name, stored, recipe_overrides, {"backbones": family_overrides})
    data = data or DataSettings(recipe.labels or TACO_LABELS)
    try:
        _expand_branches(recipe, data.labels)
        validate(recipe, data.labels)
        recipe.classes = list(data.labels.branch_classes(recipe.classes or STANDARD))
        if not recipe.classes:
            raise UserError("the dataset labels none of its classes.")
        recipe.labels = data.labels.restricted_to(recipe.classes)
        data = replace(data, labels=recipe.labels)
        members = []
        for label, family in recipe.backbones.items():
            layers: list[Layer] = [config_overrides, backbone_overrides.get(label, {})]
            members += _members(
                label, family, recipe, data, path.parent, layers, "epochs" in family_overrides.get(label, {})
            )
            backbone_configs = [member.config for member in members if member.backbone == label]
            require_plugins_in_use(backbone_overrides.get(label, {}), backbone_configs)
        require_plugins_in_use(config_overrides, [member.config for member in members])
    except UserError as error:
        raise UserError(f"{name}: {error}") from error
    return Recipe(**vars(recipe), name=name, members=members)


def write_recipe(recipe: Recipe, path: Path, comment: str = "") -> None:
    """Write `recipe` to `path` as YAML, with `comment`, if given, as its first line.

    The paths in it are made relative to the file's folder, so a project that is moved still works.
    """
    content = asdict(RecipeFile(**{key.name: getattr(recipe, key.name) for key in fields(RecipeFile)}))
    if recipe.labels == TACO_LABELS:
        del content["classes"], content["labels"]

    def relative_to_recipe(location: str) -> str:
        """Return `location` relative to the recipe file's folder. A hub or built-in model is given by its name."""
        if is_on_hub(location):
            return location
        for name, file in BUILT_IN_MODELS.items():
            if file.resolve() == Path(location).resolve():
                return name
        try:
            return Path(os.path.relpath(user_path(location).resolve(), path.parent.resolve())).as_posix()
        except ValueError:  # a path on another Windows drive has no relative form
            return location

    for family in content["backbones"].values():
        if family["saved"]:
            family["saved"] = relative_to_recipe(family["saved"])
        for stage in filter(None, (family, family["warm_start"])):
            _change_paths(stage["set"], relative_to_recipe)
    text = (f"# {comment}\n" if comment else "") + yaml.safe_dump(content, sort_keys=False, width=2**30)
    distributed.on_main(lambda: write_bytes(path, text.encode()))


def _change_paths(layer: dict[str, Any], change: Callable[[str], str]) -> None:
    """Apply `change` in place to a config layer's `model.init` and `model.weights`, where they are paths."""
    model = layer.get("model")
    for key in ("init", "weights"):
        if isinstance(model, dict) and isinstance(model.get(key), str) and model[key] not in BUILT_IN_WEIGHTS:
            model[key] = change(model[key])


def _expand_branches(recipe: RecipeFile, labels: LabelSpace) -> None:
    """Replace `all` in each backbone's `branches` by every branch of the label space, in place."""
    for label, family in recipe.backbones.items():
        if ALL_BRANCHES in family.branches and ALL_BRANCHES not in recipe.subsets:
            others = [branch for branch in family.branches if branch not in (ALL_BRANCHES, *labels.branch_names)]
            family.branches = [*labels.branch_names, *others]
            if labels.branch_names == [STANDARD]:
                log.info("%s has no specialist branches, since labels.yaml names no `branches`.", label)


def _members(
    label: str,
    family: Family,
    recipe: RecipeFile,
    data: DataSettings,
    folder: Path,
    overrides: list[Layer],
    epochs_given: bool,
) -> list[Member]:
    """Return the members of one backbone's entry in the recipe.

    There is one for each length and each branch that has classes, or a single one for a saved model. The config and
    the overrides are also merged into `family`, in place, so that the recipe no longer depends on a config file when
    it is written elsewhere. `folder` is the recipe's folder. `epochs_given` says that an override set the fused
    epochs, which are then not rescaled.
    """
    if family.saved:
        file = named_model(family.saved, folder) or resolve_model_file(folder / user_path(family.saved))
        family.saved, card = family.saved if is_on_hub(family.saved) else str(file.resolve()), read_card(file)
        branch = card.config.model.branch
        return [Member(label, branch if isinstance(branch, str) else "subset", card.config, [card.epoch], file=file)]
    source = family.config or label
    for layer in (family.set, family.warm_start.set if family.warm_start else {}):
        # A path is relative to the recipe's folder if it exists there, and else to the working directory.
        _change_paths(layer, lambda place: str((folder / place).resolve()) if (folder / place).exists() else place)
    for (section, key), recipe_key in _SET_BY_RECIPE.items():
        if any(f"{section}.{key}" in yaml_layers.flatten(layer) for layer in (family.set, *overrides)):
            raise UserError(f"in a recipe, {section}.{key} comes from {label}.{recipe_key}. Set that.")
    base = [config_layer(source, folder) if family.config else {}, family.set]
    # Each member has a branch of its own, and the config's may be one that this dataset lacks.
    standard = {"model": {"branch": STANDARD}}

    def resolve(stage: Family | WarmStart) -> tuple[Config, list[int]]:
        """Return the config of one training stage, with the overrides applied, and the epochs of it that are fused."""
        config = build_config(source, [*base, stage.set, *overrides, standard], data)
        if config.train.patience:
            raise UserError(f"{label} sets train.patience, but a recipe names its epochs. Set train.patience=null.")
        planned = config.train.epochs
        if overrides != [{}, {}] and not (epochs_given and stage is family):
            planned = build_config(source, [*base, stage.set, standard], data).train.epochs
        if out_of_range := [epoch for epoch in stage.epochs if not 1 <= epoch <= planned]:
            raise UserError(f"{label} fuses epoch {out_of_range[0]}, but trains epochs 1 to {planned}.")
        # If an override changes `train.epochs`, the fused epochs are scaled in proportion and rounded up.
        return config, sorted({-(-epoch * config.train.epochs // planned) for epoch in stage.epochs or [planned]})

    initial_stage = resolve(family)
    warm_start_stage = resolve(family.warm_start) if family.warm_start else initial_stage
    for stage, (_, epochs) in ((family, initial_stage), (family.warm_start, warm_start_stage)):
        if stage:
            stage.set, stage.epochs = yaml_layers.merged(stage.set, *overrides), epochs
    family.config = None
    backbone = {"backbone": initial_stage[0].model.backbone, "architecture": initial_stage[0].model.architecture}
    family.set = yaml_layers.merged(base[0], Config.upgraded(family.set), {"model": backbone})
    family.set.pop("labels", None)  # the recipe stores the label space once, for all members
    for section, key in _SET_BY_RECIPE:
        family.set.get(section, {}).pop(key, None)
    family.lengths = lengths = family.lengths or [initial_stage[0].input.frames]

    def member(branch: str, length: int, parent: Member | None) -> Member:
        """Build the member for a branch and a length. One with a `parent` takes the warm start's config and epochs."""
        config, epochs = warm_start_stage if parent else initial_stage
        model = replace(config.model, branch=recipe.subsets.get(branch, branch))
        config = replace(config, model=model, input=replace(config.input, frames=length))
        return Member(label, branch, config, epochs, parent, average=family.average and len(epochs) > 1)

    first = member(STANDARD, lengths[0], None) if family.warm_start else None
    return [
        first if first and (branch, length) == (STANDARD, lengths[0]) else member(branch, length, first)
        for length in lengths
        for branch in family.branches
        if data.labels.branch_classes(recipe.subsets.get(branch, branch))
    ]
