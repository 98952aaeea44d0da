"""`road-aar fit`."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import command, data_options, say, table
from road_aar.ensemble.fitting import FOLDS
from road_aar.pipeline.fit import fit_recipe
from road_aar.scoring.metrics import caveats
from road_aar.storage import outputs


def add_command(commands: options.Commands) -> None:
    parser = options.add_recipe(options.add_command(commands, "fit", fit, resumes=True), runs=True)
    parser.add_argument("--split", choices=["train", "val", "test"], default="val", help="default: %(default)s")
    parser.add_argument("--budget", type=float, default=1.0, help="a share of the whole ensemble's cost (default: 1)")
    options.add_out(parser, "YAML", "the recipe to write")


def fit(arguments: Namespace) -> None:
    """choose an ensemble's members and weights, and write them as a recipe"""
    recipe, dataset = options.recipe_and_dataset(arguments)
    out = options.output_file(arguments, outputs.FITTED_RECIPE)
    found = fit_recipe(recipe, arguments.runs, dataset, arguments.split, arguments.budget, arguments.precision, out)
    where = ["--runs", arguments.runs, *data_options(arguments), "--split", "test", "--out", "test.npz"]
    say(
        table(
            [
                ["weights", f"mAP, {FOLDS}-fold cross-validated"],
                ["equal", found.equal_map],
                ["fitted", found.fitted_map],
            ]
        ),
        *caveats({"synthetic": dataset.synthetic}),
        "The fit does not beat equal weights, so they stay." if found.kept_equal else "The fitted weights win.",
        f"Wrote {out}: {len(found.weights) if found.weights else 'all'} models, at {found.cost:.0%} of the cost.",
        f"Next: {command('ensemble', out, *where)}",
    )
