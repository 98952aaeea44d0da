"""Evaluating several scores files against a dataset's labels, either side by side or one for each fold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.published_results import PublishedResult, PublishedResults
from road_aar.errors import UserError
from road_aar.scoring.bootstrap import interval, resampled_maps
from road_aar.scoring.metrics import evaluate, mean_of, truth_and_scores
from road_aar.scoring.scores import Scores


def compare_scores(files: Sequence[Scores], dataset: Dataset, split: str) -> list[dict[str, Any]]:
    """Evaluate each of `files` on the classes that all of them share with the dataset, and return a dict for each.

    A dict has the metrics of `evaluate`, the `file` name, the mAP's 95% `interval`, and the `unlabelled_classes`
    that the dataset lacks. Each but the first also has the `difference` of its mAP from the first's, and a paired
    `difference_interval`.
    """
    labelled = dataset.label_space.classes
    classes = [name for name in labelled if all(name in scores.classes for scores in files)]
    if not classes:
        raise UserError(
            "These scores files have no class in common with one another and the dataset. Evaluate them one at a time."
        )
    ids = dataset.labelled_ids(split)
    results: list[dict[str, Any]] = []
    maps = []
    for scores in files:
        truth, values = truth_and_scores(scores, classes, dataset, split)
        result = evaluate(Scores(ids, classes, values, scores.about, scores.name), dataset, split)
        maps.append(resampled_maps(truth, values))
        result |= {
            "file": scores.name,
            "interval": np.clip(interval(maps[-1]), 0, 1).tolist(),
            "unlabelled_classes": [name for name in scores.classes if name not in labelled],
        }
        if results:
            result |= {
                "difference": result["mAP"] - results[0]["mAP"],
                "difference_interval": interval(maps[-1] - maps[0]),
            }
        results.append(result)
    return results


def evaluate_folds(files: Sequence[Scores], folds: Mapping[str, Dataset], split: str) -> dict[str, Any]:
    """Evaluate one scores file on each fold. Return the mean mAPs, with each fold's own metrics under `folds`.

    Files are matched to folds by their clip ids. Raise `UserError` unless there is exactly one file for each fold.
    """
    results = {}
    for fold, dataset in folds.items():
        ids = set(dataset.ids(split))
        fold_scores = [scores for scores in files if set(scores.ids) == ids]
        if len(fold_scores) != 1 or len(files) != len(folds):
            raise UserError(
                f"The mean over folds needs {len(folds)} scores files, one for each fold; {len(fold_scores)} of these "
                f"{len(files)} have the {split} clips of {fold}. To score one fold, pass --fold."
            )
        results[fold] = compare_scores(fold_scores, dataset, split)[0]
    return over_folds(results)


def over_folds(results: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the mean over the folds of each mAP in `results`, with each fold's own metrics under `folds`."""
    keys = [key for key in next(iter(results.values())) if key.startswith("mAP")]
    return {key: mean_of([result[key] for result in results.values()]) for key in keys} | {"folds": dict(results)}


def beside_published(results: Sequence[dict[str, Any]], dataset: Dataset, split: str) -> PublishedResults | None:
    """Return a table of the user's `results`, followed by the results that papers report for the split.

    Return None if the dataset knows of no published results. If the results are not comparable, as when the scores
    cover only some classes, the table is empty and has a note that says why.
    """
    published = dataset.published_results(split)
    if not published or not published.results:
        return published
    if len(results[0]["AP"]) < len(dataset.label_space.classes):
        return PublishedResults([], "Published results are on all classes, and these scores are on some.")
    user_results = [
        PublishedResult(each["file"], {key: each[key] for key in each if key.startswith("mAP")}, "yours")
        for each in results
    ]
    return published._replace(results=[*user_results, *published.results])
