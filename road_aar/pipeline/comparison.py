"""Compares an ensemble with its members, each on that member's own classes."""

from pathlib import Path
from typing import Any

from road_aar.data.datasets.base import Dataset
from road_aar.ensemble.fusion import MemberEpoch, fuse, fusion_tree
from road_aar.ensemble.recipe import Recipe
from road_aar.labels.space import STANDARD
from road_aar.scoring.metrics import average_precisions, evaluate, mean_average_precision, mean_of, truth_and_scores
from road_aar.scoring.scores import Scores
from road_aar.scoring.thresholds import choose_thresholds
from road_aar.storage.run_folder import RunFolder


def compare_with_members(
    recipe: Recipe, members: dict[MemberEpoch, Scores], fused: Scores, dataset: Dataset
) -> dict[str, Any]:
    """Return the ensemble's metrics on the scoring split, with its `thresholds` and a table of its `members`.

    The table has a row for each fused saved model. It gives the mAP, over that saved model's classes, of the
    saved model, of the standard model with the same backbone and length, and of the ensemble. Thresholds are chosen
    only on val. The test split is for scoring, so with no val split there are none.
    """
    split = dataset.scoring_split
    metrics = evaluate(fused, dataset, split)
    precisions = {}
    for member_epoch, scores in members.items():
        classes = [name for name in scores.classes if name in recipe.classes]
        values = average_precisions(*truth_and_scores(scores, classes, dataset, split))
        precisions[member_epoch] = dict(zip(classes, values, strict=True))
    by_name = {member.name: member for member in recipe.members}
    # These are the per-class APs of each standard model's last fused epoch, by backbone and length.
    standards = {
        (by_name[name].backbone, by_name[name].config.input.frames): precisions[name, epoch]
        for name, epoch in members
        if by_name[name].branch == STANDARD
    }
    rows = []
    for (name, epoch), member_aps in precisions.items():
        standard_aps = standards.get((by_name[name].backbone, by_name[name].config.input.frames), {})
        rows.append(
            {
                "member": name,
                "epoch": epoch,
                "classes": len(member_aps),
                "mAP": mean_of(list(member_aps.values())),
                "standard_mAP": mean_of([standard_aps.get(activity) for activity in member_aps]),
                "ensemble_mAP": mean_of([metrics["AP"].get(activity) for activity in member_aps]),
            }
        )
    thresholds: dict[str, float] = {}
    if split == "val":
        chosen = choose_thresholds(*truth_and_scores(fused, fused.classes, dataset, split))
        thresholds = dict(zip(fused.classes, chosen, strict=True))
    return metrics | {"members": rows, "thresholds": thresholds}


def levels(recipe: Recipe, members: dict[MemberEpoch, Scores], runs: Path, dataset: Dataset) -> list[dict[str, Any]]:
    """Return the mAP at each level of the fusion tree, from the first standard member's last epoch up to the ensemble.

    Each row has the `level`, its number of `models` and its `mAP`. Levels that average only one part are left out.
    The list is empty if no standard member is fused.
    """
    last_epochs = dict(members.keys())  # the keys are (name, epoch) pairs, and each name's last one wins
    first = next((each for each in recipe.members if each.branch == STANDARD and each.name in last_epochs), None)
    if first is None:
        return []
    epoch, rows = last_epochs[first.name], []
    leaf_to_root = [node for node in fusion_tree(recipe).walk() if (first.name, epoch) in node.member_epochs()][::-1]
    names = (
        ["one model", "epochs", "lengths", "branches", "backbones"]
        if recipe.fusion == "levels"
        else ["one model", "the others"]
    )
    history = RunFolder(runs / first.name).history()[epoch - 1 : epoch]
    if recipe.windows not in ("middle", "1") and not first.average and history and history[0].get("val_mAP"):
        rows.append({"level": "one model, one window", "models": 1, "mAP": history[0]["val_mAP"]})
        names[0] = f"{recipe.windows} windows"
    for name, node in zip(names, leaf_to_root, strict=True):
        if len(node.children) != 1:
            rows.append(
                {
                    "level": name,
                    "models": len(node.member_epochs()),
                    "mAP": _map_of(fuse(node, members), recipe, dataset),
                }
            )
    return rows


def _map_of(scores: Scores, recipe: Recipe, dataset: Dataset) -> float | None:
    """Return the mAP of `scores` on the dataset's scoring split, over those of their classes that the recipe has."""
    classes = [name for name in scores.classes if name in recipe.classes]
    return mean_average_precision(*truth_and_scores(scores, classes, dataset, dataset.scoring_split))
