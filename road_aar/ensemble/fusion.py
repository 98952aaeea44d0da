"""The paper's fusion (sections 3.1 and 3.2), as a tree of weighted means.

From the leaves up, the tree averages a member's epochs, a branch's window lengths, all specialist branches (`merged`),
their mean and the standard branch, and finally the backbones. A node's path names it in a recipe's weights: `x3d`,
`x3d/merged`, `x3d/standard`, `x3d/standard/16`, `x3d/standard/16/100`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from road_aar.ensemble.recipe import Recipe
from road_aar.ensemble.recipe_file import MERGED
from road_aar.errors import UserError, listing, suggestion
from road_aar.labels.space import STANDARD, in_standard_order
from road_aar.scoring.scores import Scores

MemberEpoch = tuple[str, int]  # a member's name and an epoch, which stand for one saved model


@dataclass(eq=False)
class Node:
    """A node of the fusion tree: a leaf is one saved model, and any other node is its children's weighted mean."""

    path: str
    weight: float = 1.0
    children: list[Node] = field(default_factory=list)
    member_epoch: MemberEpoch | None = None

    def child(self, path: str) -> Node:
        """Return the child with this path, which is created and appended if it does not exist yet."""
        if not any(node.path == path for node in self.children):
            self.children.append(Node(path))
        return next(node for node in self.children if node.path == path)

    def walk(self) -> Iterator[Node]:
        """Yield this node and all its descendants, depth first, each parent before its children."""
        yield self
        for node in self.children:
            yield from node.walk()

    def member_epochs(self) -> list[MemberEpoch]:
        """Return the saved models of all leaves at or below this node."""
        return [node.member_epoch for node in self.walk() if node.member_epoch]


def fusion_tree(recipe: Recipe) -> Node:
    """Build the recipe's fusion tree with its weights applied, and return the root. Nodes of weight 0 are removed.

    With `fusion: flat`, all leaves are children of the root. Raises a `UserError` if a weight is invalid or has no
    effect, or if no remaining member covers some class.
    """
    root = Node("")
    for member in recipe.members:
        node = root.child(member.backbone)
        if member.branch != STANDARD:
            node = node.child(f"{member.backbone}/{MERGED}")
        node = node.child(f"{member.backbone}/{member.branch}")
        node = node.child(f"{node.path}/{member.config.input.frames}")
        for epoch in member.epochs[-1:] if member.average else member.epochs:
            node.child(f"{node.path}/{epoch}").member_epoch = (member.name, epoch)
    nodes = list(root.walk())[1:]
    for pattern, weight in recipe.weights.items():
        if not 0 <= weight < math.inf:
            raise UserError(f"{recipe.name}: the weight of {pattern} is {weight}, but must be 0 or more.")
        matches = [
            node for node in nodes if node.path.count("/") == pattern.count("/") and fnmatchcase(node.path, pattern)
        ]
        if not matches:
            paths = [node.path for node in nodes]
            raise UserError(f"{recipe.name}: the weight of {pattern} applies to nothing. {suggestion(pattern, paths)}")
        if weight and all(_is_switched_off(root, node) for node in matches):
            raise UserError(
                f"{recipe.name}: {pattern} has a weight, but lies under a part of weight 0. Give that part one too."
            )
        for node in matches:
            # If a zero also matches every specialist branch, their `merged` node keeps its weight. A zero there would
            # overrule later entries that switch one of the branches on again.
            if weight or not (node.path.endswith(f"/{MERGED}") and all(child in matches for child in node.children)):
                node.weight = weight
    _prune(root)
    used = {name for name, _ in root.member_epochs()}
    covered = {name for member in recipe.members if member.name in used for name in member.config.classes}
    if uncovered := [name for name in recipe.classes if name not in covered]:
        raise UserError(
            f"{recipe.name}: no member covers {listing(uncovered)}. Add {STANDARD}, or a branch that has them."
        )
    return Node("", children=list(_leaves(root, 1.0))) if recipe.fusion == "flat" else root


def fused_paths(recipe: Recipe) -> dict[MemberEpoch, str]:
    """Return the tree path, such as `x3d/standard/16/100`, of each saved model that the recipe fuses."""
    return {node.member_epoch: node.path for node in fusion_tree(recipe).walk() if node.member_epoch}


def _is_switched_off(root: Node, node: Node) -> bool:
    """Return whether any ancestor of `node` has weight 0."""
    return any(not ancestor.weight and node in list(ancestor.walk())[1:] for ancestor in root.walk())


def _leaves(node: Node, weight: float) -> Iterator[Node]:
    """Yield a copy of each leaf under `node`, weighted by `weight` times the weights on the path down to that leaf."""
    if node.member_epoch:
        yield Node(node.path, weight, member_epoch=node.member_epoch)
    for child in node.children:
        yield from _leaves(child, weight * child.weight)


def _prune(node: Node) -> None:
    """Remove, in place, the descendants that have weight 0 and those that are left without any saved model."""
    for child in node.children:
        _prune(child)
    node.children = [child for child in node.children if child.weight and (child.children or child.member_epoch)]


def fuse(node: Node, members: Mapping[MemberEpoch, Scores]) -> Scores:
    """Return the fused scores of the tree under `node`, given each saved model's scores in `members`."""
    if node.member_epoch:
        return members[node.member_epoch]
    return weighted_mean([fuse(child, members) for child in node.children], [child.weight for child in node.children])


def weighted_mean(parts: Sequence[Scores], weights: Sequence[float]) -> Scores:
    """Return the weighted mean of `parts` for the first part's clips, and for all classes that any part has.

    Each class is averaged over only the parts that have it. A class whose weights sum to 0 is left out.
    """
    ids = parts[0].ids
    classes = in_standard_order(name for part in parts for name in part.classes)
    column = {name: index for index, name in enumerate(classes)}
    total, weight_sums = np.zeros((len(ids), len(classes))), np.zeros(len(classes))
    for part, weight in zip(parts, weights, strict=True):
        columns = [column[name] for name in part.classes]
        total[:, columns] += np.float64(weight) * part.table(ids, part.classes)
        weight_sums[columns] += weight
    covered = np.flatnonzero(weight_sums)
    about = {
        "held_out": all(part.about.get("held_out") for part in parts),
        "synthetic": any(part.about.get("synthetic") for part in parts),
        "filled": sorted({clip_id for part in parts for clip_id in part.about.get("filled", [])}),
    }
    means = (total[:, covered] / weight_sums[covered]).astype(np.float32)
    return Scores(ids, [classes[index] for index in covered.tolist()], means, about)
