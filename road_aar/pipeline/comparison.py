"""How an ensemble compares with its members, each on that member's own classes."""

from typing import Any

from road_aar.data.dataset import Dataset
from road_aar.ensemble.fusion import Checkpoint
from road_aar.ensemble.recipe import Recipe
from road_aar.scoring.metrics import average_precisions, evaluate, mean_of
from road_aar.scoring.scores import Scores
from road_aar.taxonomy import COLUMN, STANDARD


def compare(recipe: Recipe, members: dict[Checkpoint, Scores], fused: Scores, dataset: Dataset) -> dict[str, Any]:
    """The ensemble's val metrics, with a row in `members` for every saved model that it fuses."""
    metrics = evaluate(fused, dataset, "val")
    ids = dataset.ids("val")
    truth = dataset.labels("val", ids).activities
    precisions = {}
    for checkpoint, scores in members.items():
        values = average_precisions(
            truth[:, [COLUMN[name] for name in scores.classes]], scores.table(ids, scores.classes)
        )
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
                "ensemble_mAP": mean_of([metrics["AP"][activity] for activity in own]),
            }
        )
    return metrics | {"members": rows}
