"""Turns a trained recipe into one whose members and fusion weights are fitted on a held-out split."""

from dataclasses import replace
from pathlib import Path

from road_aar.data.datasets.base import Dataset
from road_aar.ensemble.fitting import Fit, fit_fusion
from road_aar.ensemble.fusion import fused_paths
from road_aar.ensemble.members import fused_scores, member_scores, model_files
from road_aar.ensemble.recipe import Recipe, write_recipe
from road_aar.ensemble.recipe_file import split_key
from road_aar.errors import UserError, listing
from road_aar.models.card import read_card
from road_aar.storage.outputs import signature


def fit_recipe(
    recipe: Recipe, runs: Path, dataset: Dataset, split: str, budget: float, precision: str, out: Path
) -> Fit:
    """Fit the recipe's members and fusion weights on `split`, write the new recipe to `out`, and return the `Fit`.

    `budget` is the fraction of the whole ensemble's FLOPs that the chosen members may cost. Raises a `UserError` for
    the test split, and for a split that a member trained on or had its epoch chosen on.
    """
    from road_aar.ensemble.cost import Costs

    if split == "test":
        raise UserError("The test split is for scoring only, so no fusion is fitted on it. Use --split val.")
    if not 0 < budget <= 1:
        raise UserError(f"--budget is {budget}, but must be a share of the whole ensemble's cost, above 0 and up to 1.")
    # The recipe's own weights are reset to 1. Its zeros stay, because those members were never trained.
    recipe = replace(recipe, weights={pattern: float(weight != 0) for pattern, weight in recipe.weights.items()})
    ids, files = dataset.ids(split), model_files(recipe, runs)
    truth = dataset.labels(split, ids).of(recipe.classes)
    footage = dataset.footage(split)
    trained = {name: source.model for (name, _), source in model_files(recipe, runs, averaged=False).items()}
    if not_held_out := [
        name
        for name, path in trained.items()
        if path.exists() and read_card(path).lineage.has_seen(split, ids, footage)
    ]:
        raise UserError(
            f"{listing(not_held_out, 3)} trained on {split} or had its epoch chosen there, so a fit there would reward "
            "memorising. Use a held-out split."
        )
    members = member_scores(recipe, runs, dataset, split, precision)
    costs = Costs(files, dataset.clips(split), recipe.windows)
    fit = fit_fusion(members, fused_scores(recipe, members, dataset, split), truth, costs.share, budget)
    if fit.weights:
        paths = fused_paths(recipe)
        weights: dict[str, float] = {"*/*/*/*": 0, **{paths[key]: count for key, count in fit.weights.items()}}
        recipe = replace(recipe, fusion="flat", weights=weights, fitted_on=split_key(split, ids))
        recipe.fitted_footage = " ".join(sorted({*recipe.fitted_footage.split(), *map(str, footage)}))
    write_recipe(recipe, out, signature("fit"))
    return fit
