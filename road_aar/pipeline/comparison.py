"""How an ensemble compares with its members, each on that member's own classes."""

from typing import Any

from road_aar.data.dataset import Dataset
from road_aar.ensemble.fusion import Checkpoint, fuse, fusion_tree
from road_aar.ensemble.recipe import Recipe
from road_aar.scoring.metrics import average_precisions, evaluate, mean_of
from road_aar.scoring.scores import Scores
from road_aar.scoring.thresholds import best_thresholds
from road_aar.taxonomy import STANDARD


def compare(recipe: Recipe, members: dict[Checkpoint, Scores], fused: Scores, dataset: Dataset) -> dict[str, Any]:
    """The ensemble's val metrics, with a row in `members` for every saved model that it fuses."""
    metrics = evaluate(fused, dataset, "val")
    ids = dataset.ids("val")
    labels = dataset.labels("val", ids)
    precisions = {}
    for checkpoint, scores in members.items():
        values = average_precisions(labels.of(scores.classes), scores.table(ids, scores.classes))
        precisions[checkpoint] = dict(zip(scores.classes, values, strict=True))
    by_name = {member.name: member for member in recipe.members}
    # The last fused epoch of each standard model, by backbone and length.
    standards = {
        (by_name[name].backbone, by_name[name].config.input.frames): precisions[name, epoch]
        for name, epoch in members
        if by_name[name].branch == STANDARD
    }
    rows = []
    for (name, epoch), own in precisions.items():
        standard = standards.get((by_name[name].backbone, by_name[name].config.input.frames), {})
        rows.append(
            {
                "member": name,
                "epoch": epoch,
                "classes": len(own),
                "mAP": mean_of(list(own.values())),
                "standard_mAP": mean_of([standard.get(activity) for activity in own]),
                "ensemble_mAP": mean_of([metrics["AP"].get(activity) for activity in own]),
            }
        )
    thresholds = best_thresholds(labels.of(fused.classes), fused.table(ids, fused.classes))
    return metrics | {
        "members": rows,
        "levels": _levels(recipe, members, dataset),
        "thresholds": dict(zip(fused.classes, thresholds, strict=True)),
    }


def _levels(recipe: Recipe, members: dict[Checkpoint, Scores], dataset: Dataset) -> list[dict[str, Any]]:
    """The val mAP on the way from the first standard model up to the whole ensemble."""
    root = fusion_tree(recipe)
    start = next((node for node in root.walk() if node.path.split("/")[1:2] == [STANDARD]), None)
    if start is None:
        return []
    nodes = {node.path: node for node in root.walk()}
    parts = start.path.split("/")
    while children := nodes.get("/".join(parts), start).children:
        parts = children[-1 if len(parts) == 3 else 0].path.split("/")
    rows = []
    for depth, name in zip((4, 3, 2, 1, 0), ("one model", "epochs", "lengths", "branches", "backbones"), strict=True):
        node = nodes.get("/".join(parts[:depth]))
        if node and len(node.children) != 1:
            value = evaluate(fuse(node, members), dataset, "val")["mAP"]
            rows.append(
                {
                    "level": name if depth or recipe.fusion == "levels" else "all members",
                    "models": len(node.checkpoints()),
                    "mAP": value,
                }
            )
    return rows
