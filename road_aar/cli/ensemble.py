"""`road-aar ensemble`."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import scores_written
from road_aar.ensemble.members import fused_scores, member_scores
from road_aar.runtime import distributed
from road_aar.storage import outputs


def add_command(commands: options.Commands) -> None:
    parser = options.add_recipe(
        options.add_command(commands, "ensemble", ensemble, resumes=True), runs=True, split=True
    )
    options.add_out(parser, "SCORES", "the .npz file to write")
    options.add_occlude(parser)


def ensemble(arguments: Namespace) -> None:
    """predict what is not cached, and fuse"""
    (recipe, dataset), out = options.recipe_and_dataset(arguments), options.output_file(arguments, outputs.SCORES)
    members = member_scores(recipe, arguments.runs, dataset, arguments.split, arguments.precision, arguments.occlude)
    scores = fused_scores(recipe, members, dataset, arguments.split)
    scores.about["occlusion"] = arguments.occlude
    distributed.on_main(lambda: scores.write(out))
    scores_written(arguments, dataset, scores.about)
