"""Counts the arithmetic of recipes without training them: `python -m tools.recipe_cost paper best`.

Members that share a trunk count it once. A backward pass counts as two forward passes. See docs/study.md.
"""

import argparse
from itertools import groupby

import torch

from road_aar.cli.messages import table
from road_aar.data.windows import windows
from road_aar.ensemble.cost import operations_per_window
from road_aar.ensemble.recipe import Recipe, load_recipe
from road_aar.models.build import build_model


def operations_per_clip(recipe: Recipe, frames: int) -> tuple[float, float]:
    """Return the operations for one clip of `frames` frames: over all epochs of training, and to score it once."""
    training = scoring = 0.0
    for _, group in groupby(recipe.members, lambda member: (member.backbone, member.config.input.frames)):
        members = list(group)
        config = members[0].config
        with torch.device("meta"):
            trunk, tail_and_head = operations_per_window(build_model(config))
        fused_models = sum(1 if member.average else len(member.epochs) for member in members)
        training += config.train.epochs * (trunk + 3 * len(members) * tail_and_head)
        scoring += len(windows(frames, config.input.window, recipe.windows)) * (trunk + fused_models * tail_and_head)
    return training, scoring


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--frames", type=int, default=100, help="the length of a clip (default: %(default)s)")
    arguments = parser.parse_args()
    rows: list[list[object]] = [["recipe", "models", "training, TFLOP per clip", "scoring, TFLOP per clip"]]
    for name in arguments.recipes:
        recipe = load_recipe(name)
        rows.append(
            [name, len(recipe.members), *(each / 1e12 for each in operations_per_clip(recipe, arguments.frames))]
        )
    print(table(rows))


if __name__ == "__main__":
    main()
