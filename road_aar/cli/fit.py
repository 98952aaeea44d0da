"""The `road-aar fit` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import command, data_options, say, table
from road_aar.ensemble.fitting import FOLDS
from road_aar.pipeline.fit import fit_recipe
from road_aar.scoring.metrics import caveats
from road_aar.storage import outputs


def add_command(commands: options.Commands) -> None:
    """Add the `fit` command and its arguments to the command-line parser."""
    parser = options.add_recipe(options.add_command(commands, "fit", fit, resumes=True), runs=True)
    parser.add_argument(
        "--split",
        choices=["train", "val", "test"],
        default="val",
        help="the held-out split to fit on; test is refused, as is a split that a member trained on (default: "
        "%(default)s)",
    )
    parser.add_argument(
        "--budget",
        type=float,
        default=1.0,
        help="the most that the chosen models may cost to run, as a fraction of the whole ensemble's operations "
        "(default: 1)",
    )
    options.add_out(parser, "YAML", "the YAML file to write the fitted recipe to")


def fit(arguments: Namespace) -> None:
    """Choose an ensemble's members and fusion weights on a held-out split, and write them as a new recipe."""
    recipe, dataset = options.recipe_and_dataset(arguments)
    out = options.output_file(arguments, outputs.FITTED_RECIPE)
    fitted = fit_recipe(recipe, arguments.runs, dataset, arguments.split, arguments.budget, arguments.precision, out)
    next_options = ["--runs", arguments.runs, *data_options(arguments), "--split", "test", "--out", "test.npz"]
    say(
        table(
            [
                ["weights", f"mAP, {FOLDS}-fold cross-validated"],
                ["equal", fitted.equal_map],
                ["fitted", fitted.fitted_map],
            ]
        ),
        *caveats({"synthetic": dataset.synthetic}),
        "The fit does not beat equal weights, so they stay." if fitted.kept_equal else "The fitted weights win.",
        f"Wrote {out}: {len(fitted.weights) if fitted.weights else 'all'} models, at {fitted.cost:.0%} of the cost.",
        f"Next: {command('ensemble', out, *next_options)}",
    )
