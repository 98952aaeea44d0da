"""The schema of a recipe file, and its validation. See docs/ensembles.md."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from road_aar.config.video import Config
from road_aar.config.yaml_layers import flatten
from road_aar.data.windows import checked_sampling
from road_aar.errors import UserError, suggestion
from road_aar.labels.space import STANDARD, TACO_LABELS, LabelSpace
from road_aar.storage.fingerprints import fingerprint
from road_aar.storage.limits import MAX_MEMBERS

MERGED = "merged"
ALL_BRANCHES = "all"  # stands for `standard` and every specialist branch of the label space
FUSIONS = ("levels", "flat")


@dataclass
class WarmStart:
    """The fused epochs and config changes of the members that start from the first length's standard model."""

    epochs: list[int] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)


@dataclass
class Family:
    """One entry of a recipe's `backbones`, which describes the members on one backbone.

    They are every branch of `config` at every length, or else one `saved` model as it is. An entry whose `set` names
    the backbone needs no `config`.
    """

    config: str | None = None
    saved: str | None = None
    lengths: list[int] = field(default_factory=list)
    branches: list[str] = field(default_factory=lambda: [STANDARD])
    epochs: list[int] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)
    average: bool = False
    warm_start: WarmStart | None = None


@dataclass
class RecipeFile:
    """The keys of a recipe's YAML file, with their defaults."""

    backbones: dict[str, Family]
    windows: str = "all"
    subsets: dict[str, list[str]] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=dict)
    fusion: str = "levels"
    student: dict[str, Any] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    labels: LabelSpace | None = None  # written by `run` and `fit`, for use without a dataset
    fitted_on: str | None = None  # the split whose labels chose the weights, as `split_key` names it
    fitted_footage: str = ""  # the content fingerprints of that split's clips, separated by spaces


def split_key(split: str, ids: Sequence[str]) -> str:
    """Return a key that identifies a split: its name, followed by a fingerprint of its sorted clip ids."""
    return f"{split}-{fingerprint(sorted(ids))}"


def validate(recipe: RecipeFile, labels: LabelSpace) -> None:
    """Raise a `UserError` if the recipe has an invalid setting, name, branch or backbone entry, or too many members."""
    checked_sampling(recipe.windows)
    if recipe.fusion not in FUSIONS:
        raise UserError(f"fusion cannot be {recipe.fusion}. {suggestion(recipe.fusion, FUSIONS)}")
    for name in (*recipe.backbones, *recipe.subsets):
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise UserError(f"{name!r} becomes part of a folder's name. Use small letters, digits and _.")
        if name in (*TACO_LABELS.branch_names, MERGED, *(key.name for key in (*fields(Config), *fields(RecipeFile)))):
            raise UserError(f"the name {name} is taken. Choose another.")
    for classes in recipe.subsets.values():
        labels.branch_classes(classes)
    families = recipe.backbones.values()
    if sum(max(1, len(each.lengths)) * len(each.branches) for each in families) > MAX_MEMBERS:
        raise UserError(f"it has over {MAX_MEMBERS} members, which is the limit.")
    for label, family in recipe.backbones.items():
        if not family.branches:
            raise UserError(f"{label}.branches is empty.")
        if not (family.config or family.saved or "model.backbone" in flatten(family.set)):
            raise UserError(f"{label} needs a `config` to train, or a `saved` model to take as it is.")
        if family.saved and family != Family(saved=family.saved):
            raise UserError(f"{label} takes a saved model as it is, so it can have no other key.")
        for key in ("lengths", "branches", "epochs"):
            if len(set(getattr(family, key))) < len(getattr(family, key)):
                raise UserError(f"{label}.{key} lists an entry twice. To make one count more, give it a weight.")
        for branch in family.branches:
            if branch not in (known := [*TACO_LABELS.branch_names, *labels.branches, *recipe.subsets]):
                raise UserError(f"there is no branch {branch}. {suggestion(branch, [*known, ALL_BRANCHES])}")
        if family.warm_start and STANDARD not in family.branches:
            raise UserError(f"{label}.warm_start needs {STANDARD} among the branches.")
