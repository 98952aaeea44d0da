"""Choosing an ensemble's members and weights from their scores on a labelled split, within a cost budget.

The search is forward selection with replacement (Caruana et al., "Ensemble selection from libraries of models").
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from road_aar.ensemble.fusion import Checkpoint, weighted_mean
from road_aar.errors import UserError
from road_aar.runtime.progress import progress
from road_aar.scoring.bootstrap import weighted_precisions
from road_aar.scoring.metrics import mean_average_precision
from road_aar.scoring.scores import Scores

FOLDS = 5
_ROUNDS = 20
Cost = Callable[[Collection[Checkpoint]], float]  # as a share of the whole ensemble's


@dataclass
class Fit:
    """Both mAPs are of clips that played no part in the choice that scored them."""

    weights: dict[Checkpoint, int] | None  # None: the whole recipe, with equal weights
    cost: float
    fitted_map: float
    equal_map: float
    kept_equal: bool


def fit_fusion(
    members: Mapping[Checkpoint, Scores], whole: Scores, truth: np.ndarray, cost: Cost, budget: float
) -> Fit:
    """`whole` fuses all `members` with equal weights. `truth` has its clips and classes.

    If the budget rules out the whole ensemble, the fitted weights compete with equal weights on the chosen members.
    """
    if len(truth) < 2 * FOLDS or not truth.any():
        raise UserError(f"Cross-validation needs {2 * FOLDS} labelled clips or more, with some activity.")
    ids = whole.ids
    classes = whole.classes
    own = {key: [name for name in each.classes if name in classes] for key, each in members.items()}
    tables = {key: ([classes.index(name) for name in own[key]], members[key].table(ids, own[key])) for key in members}
    folds = np.random.default_rng(0).permutation(len(ids)) % FOLDS
    fitted, equal = np.empty(truth.shape), whole.values.copy()

    def fused(weights: Mapping[Checkpoint, int]) -> np.ndarray:
        return weighted_mean([members[key] for key in weights], list(weights.values())).table(ids, classes)

    with progress("fitting", FOLDS + 1, "fold") as bar:
        for held in (folds == fold for fold in range(FOLDS)):
            counts = _select(tables, truth, ~held, cost, budget)
            fitted[held] = fused(counts)[held]
            if budget < 1:
                equal[held] = fused(dict.fromkeys(counts, 1))[held]
            bar.update()
        counts = _select(tables, truth, np.ones(len(ids), bool), cost, budget)
    fitted_map, equal_map = (mean_average_precision(truth, each) or 0.0 for each in (fitted, equal))
    if fitted_map > equal_map:
        return Fit(counts, cost(counts), fitted_map, equal_map, kept_equal=False)
    weights = dict.fromkeys(counts, 1) if budget < 1 else None
    return Fit(weights, cost(weights or members), fitted_map, equal_map, kept_equal=True)


def _select(
    tables: Mapping[Checkpoint, tuple[list[int], np.ndarray]],
    truth: np.ndarray,
    rows: np.ndarray,
    cost: Cost,
    budget: float,
) -> dict[Checkpoint, int]:
    """How often each member is picked. A class's AP depends on the sum of its members' scores alone."""
    truth, once = truth[rows], np.ones((1, rows.sum()))
    total, precisions = np.zeros(truth.shape), np.full(truth.shape[1], -1.0)  # -1: not covered yet
    counts: Counter[Checkpoint] = Counter()
    tables = {key: (columns, values[rows]) for key, (columns, values) in tables.items()}
    for _ in range(_ROUNDS):
        trials = {
            key: np.nan_to_num(weighted_precisions(truth[:, columns], total[:, columns] + values, once)[0])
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
        whole = [cost([key]) for key, (columns, _) in tables.items() if len(columns) == truth.shape[1]]
        raise UserError(
            f"A budget of {budget} covers too few classes. Try --budget {min(whole, default=1) + 5e-4:.3f}."
        )
    return dict(counts)
