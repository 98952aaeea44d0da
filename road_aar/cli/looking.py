"""`report`, `preview` and `export`."""

from argparse import Namespace
from pathlib import Path

from road_aar.cli import events, options
from road_aar.cli.messages import say
from road_aar.data.splits import SPLITS
from road_aar.errors import UserError
from road_aar.files import user_path
from road_aar.models.card import read_card
from road_aar.runs import model_file
from road_aar.training.jobs import config_to_train


def add_commands(commands: options.Commands) -> None:
    parser = options.add_command(commands, "report", report)
    parser.add_argument(
        "paths", type=user_path, nargs="+", metavar="PATH", help="the folder of `run`, run folders or scores files"
    )
    options.add_data(parser, frames=False, required=False)
    parser.add_argument("--split", choices=SPLITS, default="val", help="default: %(default)s")
    parser.add_argument(
        "--out", type=user_path, default=Path("report.html"), metavar="HTML", help="default: %(default)s"
    )

    parser = options.add_command(commands, "preview", preview)
    parser.add_argument("config", metavar="CONFIG", help="as for `train` or `events train`")
    options.add_data(parser)
    parser.add_argument("--clips", type=int, choices=range(1, 33), default=6, metavar="N", help="default: %(default)s")
    options.add_out(parser, "FILE", "the .png, .gif or .mp4 to write")
    options.add_overrides(parser)

    parser = options.add_command(commands, "export", export)
    parser.add_argument("model", type=user_path, metavar="MODEL", help="a run folder or a saved model")
    options.add_out(parser, "FILE", "the .onnx to write, or a .pt2 for torch.export")


def report(arguments: Namespace) -> None:
    """write one HTML page about runs and scores"""
    from road_aar.report.page import write_report

    out = options.output_file(arguments, ".html")
    write_report(arguments.paths, options.dataset(arguments) if arguments.data else None, arguments.split, out)
    say(
        f"Wrote {out}", "Next: open it in a browser." + ("" if arguments.data else " With --data, it shows scores too.")
    )


def preview(arguments: Namespace) -> None:
    """show training clips before and after augmentation, with their labels"""
    out = options.output_file(arguments, ".png", ".gif", ".mp4")
    if out.suffix.lower() == ".mp4" and out.exists():  # it may be footage
        raise UserError(f"{out} exists. Delete it, or choose another --out.")
    if events.is_config(arguments.config):
        events.preview(arguments)
    else:
        from road_aar.report.preview import write_preview

        config = config_to_train(arguments.config, arguments.overrides)
        write_preview(config, options.dataset(arguments), arguments.clips, out)
    say(f"Wrote {out}", "Next: open it. train.seed=1 shows other clips.")


def export(arguments: Namespace) -> None:
    """write a model for ONNX or torch.export, and check it against the original"""
    path, out = model_file(arguments.model), options.output_file(arguments, ".onnx", ".pt2")
    config = read_card(path).config

    from road_aar.inference.export import export as export_model

    difference = export_model(path, out)
    shape = "(clips, {}, {}, {}, 3)".format(config.input.frames, *config.input.size)
    say(
        f"Wrote {out}. Its scores are within {difference:.1g} of the model's.",
        f"It takes uint8 RGB frames, {shape}, and gives {len(config.classes)} probabilities for each clip.",
    )
