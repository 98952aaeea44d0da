"""Chooses an ensemble's members and weights from their scores on a labelled split, within a cost budget.

The search is forward selection with replacement (Caruana et al., "Ensemble selection from libraries of models").
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from road_aar.ensemble.fusion import MemberEpoch, weighted_mean
from road_aar.errors import UserError
from road_aar.runtime.progress import progress
from road_aar.scoring.bootstrap import weighted_average_precisions
from road_aar.scoring.metrics import mean_average_precision
from road_aar.scoring.scores import Scores

FOLDS = 5
_ROUNDS = 20
Cost = Callable[[Collection[MemberEpoch]], float]  # returns their cost as a fraction of the whole ensemble's


@dataclass
class Fit:
    """The result of fitting a fusion: the chosen weights, their cost, and the mAP with fitted and with equal weights.

    Both mAPs are cross-validated, so no clip is scored by a selection that it helped to make. `kept_equal` says that
    the fitted weights did not beat equal ones, which are therefore kept.
    """

    weights: dict[MemberEpoch, int] | None  # None stands for the whole recipe with equal weights
    cost: float
    fitted_map: float
    equal_map: float
    kept_equal: bool


def fit_fusion(
    members: Mapping[MemberEpoch, Scores], whole: Scores, truth: np.ndarray, cost: Cost, budget: float
) -> Fit:
    """Choose saved models and integer weights that maximise mAP within `budget`, and return them as a `Fit`.

    `whole` is the fusion of all `members` with equal weights. `truth` holds the (clips, classes) labels in the order
    of `whole`. The fitted weights are kept only if they beat equal weights in cross-validation. If the budget rules
    out the whole ensemble, they compete with equal weights on the chosen members.
    """
    if len(truth) < 2 * FOLDS or not truth.any():
        raise UserError(f"Cross-validation needs {2 * FOLDS} labelled clips or more, with some activity.")
    ids = whole.ids
    classes = whole.classes
    member_classes = {key: [name for name in each.classes if name in classes] for key, each in members.items()}
    tables = {
        key: ([classes.index(name) for name in member_classes[key]], members[key].table(ids, member_classes[key]))
        for key in members
    }
    folds = np.random.default_rng(0).permutation(len(ids)) % FOLDS
    fitted, equal = np.empty(truth.shape), whole.values.copy()

    def fused(weights: Mapping[MemberEpoch, int]) -> np.ndarray:
        """Return the (clips, classes) weighted mean of the scores of the saved models in `weights`."""
        return weighted_mean([members[key] for key in weights], list(weights.values())).table(ids, classes)

    with progress("fitting", FOLDS + 1, "fold") as bar:
        for held_out in (folds == fold for fold in range(FOLDS)):
            counts = _forward_selection(tables, truth, ~held_out, cost, budget)
            fitted[held_out] = fused(counts)[held_out]
            if budget < 1:
                equal[held_out] = fused(dict.fromkeys(counts, 1))[held_out]
            bar.update()
        counts = _forward_selection(tables, truth, np.ones(len(ids), bool), cost, budget)
    fitted_map, equal_map = (mean_average_precision(truth, each) or 0.0 for each in (fitted, equal))
    if fitted_map > equal_map:
        return Fit(counts, cost(counts), fitted_map, equal_map, kept_equal=False)
    weights = dict.fromkeys(counts, 1) if budget < 1 else None
    return Fit(weights, cost(weights or members), fitted_map, equal_map, kept_equal=True)


def _forward_selection(
    tables: Mapping[MemberEpoch, tuple[list[int], np.ndarray]],
    truth: np.ndarray,
    rows: np.ndarray,
    cost: Cost,
    budget: float,
) -> dict[MemberEpoch, int]:
    """Greedily pick saved models, with replacement and within `budget`, and return how often each was picked.

    Each round adds the saved model that most raises the summed AP on the clips that the mask `rows` selects. `tables`
    holds each saved model's columns in `truth`, and its scores. A class's AP depends only on the sum of its members'
    scores, so no mean is taken. Raises a `UserError` if some class stays uncovered.
    """
    truth, clip_weights = truth[rows], np.ones((1, rows.sum()))
    total, precisions = np.zeros(truth.shape), np.full(truth.shape[1], -1.0)  # -1 marks an uncovered class
    counts: Counter[MemberEpoch] = Counter()
    tables = {key: (columns, values[rows]) for key, (columns, values) in tables.items()}
    for _ in range(_ROUNDS):
        trials = {
            key: np.nan_to_num(
                weighted_average_precisions(truth[:, columns], total[:, columns] + values, clip_weights)[0]
            )
            for key, (columns, values) in tables.items()
            if cost({*counts, key}) <= budget + 1e-9
        }
        gains = {key: (trial - precisions[tables[key][0]]).sum() for key, trial in trials.items()}
        if not gains or max(gains.values()) <= 0:
            break
        best = max(gains, key=gains.__getitem__)
        columns, values = tables[best]
        total[:, columns] += values
        precisions[columns] = trials[best]
        counts[best] += 1
    if (precisions < 0).any():
        full_model_costs = [cost([key]) for key, (columns, _) in tables.items() if len(columns) == truth.shape[1]]
        raise UserError(
            f"A budget of {budget} covers too few classes. Try --budget {min(full_model_costs, default=1) + 5e-4:.3f}."
        )
    return dict(counts)
