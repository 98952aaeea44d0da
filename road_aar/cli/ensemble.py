"""The `road-aar ensemble` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say_scores_written
from road_aar.ensemble.members import fused_scores, member_scores
from road_aar.runtime import distributed
from road_aar.storage import outputs


def add_command(commands: options.Commands) -> None:
    """Add the `ensemble` command and its arguments to the command-line parser."""
    parser = options.add_recipe(
        options.add_command(commands, "ensemble", ensemble, resumes=True), runs=True, split=True
    )
    options.add_out(parser, "SCORES", "the .npz scores file to write")
    options.add_occlude(parser)


def ensemble(arguments: Namespace) -> None:
    """Score a split with a recipe's trained members, reusing cached scores, and write the fused scores."""
    (recipe, dataset), out = options.recipe_and_dataset(arguments), options.output_file(arguments, outputs.SCORES)
    members = member_scores(recipe, arguments.runs, dataset, arguments.split, arguments.precision, arguments.occlude)
    scores = fused_scores(recipe, members, dataset, arguments.split)
    scores.about["occlusion"] = arguments.occlude
    distributed.on_main(lambda: scores.write(out))
    say_scores_written(arguments, dataset, scores.about)
