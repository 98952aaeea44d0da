"""The challenge's metric: scikit-learn's average precision, averaged over classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from road_aar.data.datasets.base import Dataset
from road_aar.errors import UserError, listing
from road_aar.scoring.scores import Scores


def average_precisions(truth: np.ndarray, scores: np.ndarray) -> list[float | None]:
    """Return the AP of each class, from arrays of shape (clips, classes). A class without a positive gets None."""
    # The import takes half a second, which commands that compute no metrics should not pay.
    from sklearn.metrics import average_precision_score

    return [
        float(average_precision_score(labels, values)) if labels.any() else None
        for labels, values in zip(truth.T, scores.T, strict=True)
    ]


def mean_of(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there are no such values."""
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def mean_average_precision(truth: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the mean AP of the classes that have a positive, or None if no class has one.

    `truth` and `scores` are (clips, classes).
    """
    return mean_of(average_precisions(truth, scores))


def truth_and_scores(
    scores: Scores, classes: Sequence[str], dataset: Dataset, split: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the scores of the split's labelled clips, as aligned (clips, classes) arrays."""
    ids = dataset.labelled_ids(split)
    return dataset.labels(split, ids).of(classes), scores.table(ids, classes, dataset.ids(split))


def evaluate(scores: Scores, dataset: Dataset, split: str) -> dict[str, Any]:
    """Return a dict of metrics for `scores` on the split's labelled clips, over the classes in `scores`.

    It holds the `mAP`, a `mAP@<agent>` for each type of agent, each class's `AP`, and any metrics of the dataset's
    own. It also records what they were computed from, such as the number of clips, the label file, and whether the
    clips were held out. Raise `UserError` if no class has a positive.
    """
    label_space, ids, label_file = dataset.label_space, dataset.labelled_ids(split), dataset.label_file(split)
    truth, values = truth_and_scores(scores, scores.classes, dataset, split)
    if not truth.any():
        raise UserError(f"None of these classes has a positive in {label_file.name}, so there is no mAP.")
    per_class = dict(zip(scores.classes, average_precisions(truth, values), strict=True))
    by_agent = label_space.classes_by_agent()
    return {
        "mAP": mean_of(list(per_class.values())),
        **{f"mAP@{agent}": mean_of([per_class.get(name) for name in names]) for agent, names in by_agent.items()},
        **dataset.published_metrics(per_class),
        "AP": per_class,
        "classes_without_positives": [name for name, value in per_class.items() if value is None],
        "split": split,
        "clips": len(ids),
        "unlabelled_clips": len(dataset.ids(split)) - len(ids),
        "label_file": label_file.name,
        "label_sha256": label_file.sha256,
        "synthetic": dataset.synthetic or bool(scores.about.get("synthetic")),
        "held_out": scores.about.get("held_out"),
        "occlusion": scores.about.get("occlusion"),
        "filled": scores.about.get("filled", []),
    }


def caveats(about: dict[str, Any]) -> list[str]:
    """Return the warnings to show beside a result, such as that its clips are synthetic or were not held out.

    `about` is a dict of metrics, or the `about` of a `Scores`. Each warning is one line of text.
    """
    lines = []
    if about.get("synthetic"):
        lines.append("These are synthetic scenes; this is not a TACO result.")
    if occlusion := about.get("occlusion"):
        lines.append(f"The clips were occluded on purpose, by {occlusion}.")
    if about.get("held_out") is False:
        lines.append("Not held out: a model trained on these clips, or its epoch or the fusion was chosen on them.")
    if filled := about.get("filled"):
        lines.append(
            f"{len(filled)} clips lacked frames, and got each class's training frequency: {listing(filled, 3)}."
        )
    if unlabelled := about.get("unlabelled_clips"):
        lines.append(f"{unlabelled} listed clips have no label, and are left out.")
    if foreign := about.get("unlabelled_classes"):
        lines.append(f"Left out, since the dataset does not label them: {listing(foreign)}.")
    if "mAP" in about and not any(key.startswith("mAP@") for key in about):
        lines.append("There is no mAP by agent, since the classes have no agents.")
    if (upstream := about.get("upstream_mAP")) is not None:
        lines.append(
            f"Action-slot's code would give {upstream:.3f}: it averages the 52 classes that are not K+, "
            "and counts those without a positive as 0."
        )
    if left_out := about.get("classes_without_positives"):
        lines.append(f"Left out of the mAP, for lack of a positive: {listing(left_out, 64)}.")
    return lines
