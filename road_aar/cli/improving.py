"""`average`, `fit` and `distill`: more from models that are trained already."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import command, data_options, model_written, say, table
from road_aar.data.clips import find_clips
from road_aar.ensemble.distillation import distill as train_student
from road_aar.ensemble.fitting import FOLDS
from road_aar.files import require_writable, user_path
from road_aar.pipeline.fit import fit_recipe
from road_aar.runs import RunFolder, model_file
from road_aar.scoring.metrics import caveats


def add_commands(commands: options.Commands) -> None:
    parser = options.add_command(commands, "average", average)
    parser.add_argument("run", type=user_path, metavar="RUN", help="a run folder")
    parser.add_argument("--epochs", type=int, nargs="+", help="default: those kept from the last 40%% of training")
    options.add_data(parser)
    options.add_out(parser, "MODEL", "the .safetensors file to write")

    parser = options.add_recipe(options.add_command(commands, "fit", fit), runs=True)
    parser.add_argument("--split", choices=["train", "val", "test"], default="val", help="default: %(default)s")
    parser.add_argument("--budget", type=float, default=1.0, help="a share of the whole ensemble's cost (default: 1)")
    options.add_out(parser, "YAML", "the recipe to write")

    parser = options.add_recipe(options.add_command(commands, "distill", distill), runs=True)
    parser.add_argument(
        "--unlabelled", type=user_path, metavar="DIR", help="more videos or frame folders, without labels"
    )
    options.add_out(parser, "RUN", "the student's run folder")


def average(arguments: Namespace) -> None:
    """average a run's epochs into one model"""
    from road_aar.ensemble.averaging import average_weights

    model_file(arguments.run)
    run, out = RunFolder(arguments.run), options.output_file(arguments, ".safetensors")
    epochs = arguments.epochs or [epoch for epoch in run.kept_epochs() if epoch >= 0.6 * max(run.kept_epochs())]
    average_weights(run, epochs, options.dataset(arguments), out)
    say(f"Averaged epochs {', '.join(map(str, epochs))}.")
    model_written(arguments, out)


def fit(arguments: Namespace) -> None:
    """choose an ensemble's members and weights, and write them as a recipe"""
    recipe, dataset = options.recipe_and_dataset(arguments)
    out = options.output_file(arguments, ".yaml")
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


def distill(arguments: Namespace) -> None:
    """train one model to do an ensemble's work; the same command resumes it"""
    recipe, dataset = options.recipe_and_dataset(arguments)
    unlabelled = find_clips(arguments.unlabelled) if arguments.unlabelled else []
    require_writable(arguments.out)
    train_student(recipe, arguments.runs, dataset, arguments.out, unlabelled, arguments.precision)
    model_written(arguments, model_file(arguments.out))
