"""The `road-aar export` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import say
from road_aar.models.card import read_card
from road_aar.storage import outputs
from road_aar.storage.model_locations import resolve_model_file


def add_command(commands: options.Commands) -> None:
    """Add the `export` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "export", export)
    options.add_model(parser)
    options.add_out(parser, "FILE", "the file to write: .onnx for ONNX, or .pt2 for torch.export")


def export(arguments: Namespace) -> None:
    """Export a model to ONNX or torch.export, and check that the export gives the original's scores."""
    path, out = resolve_model_file(arguments.model), options.output_file(arguments, outputs.EXPORTED_MODEL)
    config = read_card(path).config

    from road_aar.inference.export import export as export_model

    difference = export_model(path, out)
    shape = "(clips, {}, {}, {}, 3)".format(config.input.frames, *config.input.size)
    say(
        f"Wrote {out}. Its scores are within {difference:.1g} of the model's.",
        f"It takes uint8 RGB frames, {shape}, and gives {len(config.classes)} probabilities for each clip.",
    )
