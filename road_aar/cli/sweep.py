"""The `road-aar sweep` command."""

from argparse import Namespace

from road_aar.cli import options
from road_aar.cli.messages import command, say
from road_aar.data.datasets.base import SPLITS
from road_aar.errors import listing
from road_aar.storage.files import user_path


def add_command(commands: options.Commands) -> None:
    """Add the `sweep` command and its arguments to the command-line parser."""
    parser = options.add_command(commands, "sweep", sweep, resumes=True)
    options.add_config(parser)
    options.add_data(parser)
    options.add_out(parser, "DIR", "the folder to write runs/, results.csv, results.md and results.tex to")
    add = parser.add_argument
    add(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="a config key and the values to try, such as head.kind=slots,pooled. If repeated, every combination "
        "is trained",
    )
    add(
        "--rows",
        type=user_path,
        metavar="YAML",
        help="a YAML file that maps the name of each row of the table to the settings that it changes",
    )
    add(
        "--seeds",
        type=int,
        default=3,
        metavar="N",
        help="the number of seeds to train each setting with, counting up from train.seed (default: %(default)s)",
    )
    add(
        "--split",
        choices=SPLITS,
        help="the split to evaluate the runs on (default: val, or test if the dataset has test labels and no val "
        "split)",
    )
    add(
        "--best",
        action="store_true",
        help="evaluate each run at the epoch with its best val mAP (default: at its last epoch)",
    )
    options.add_windows(parser)
    options.add_precision(parser)
    options.add_overrides(parser)


def sweep(arguments: Namespace) -> None:
    """Train several settings with several seeds each, and compare them in a table."""
    from road_aar.pipeline.sweep import RESULT_FILES, Sweep
    from road_aar.pipeline.sweep_settings import read_rows, sweep_settings
    from road_aar.scoring.tables import as_text, table_notes

    settings = sweep_settings(arguments.vary, read_rows(arguments.rows) if arguments.rows else None)
    dataset, out = options.dataset_from_arguments(arguments), arguments.out
    planned = Sweep(
        arguments.config,
        dataset,
        out,
        settings,
        arguments.seeds,
        arguments.overrides,
        arguments.best,
        arguments.precision,
    )
    if not (rows := planned.run(arguments.split, arguments.windows)):
        unfinished_names = listing(job.name for job in planned.unfinished)
        return say(
            f"Other processes have taken {unfinished_names}. The last to finish writes the table.",
            "If one was killed, run this command again.",
        )
    say(
        "",
        as_text(rows),
        "",
        *table_notes(rows),
        f"Wrote {listing(out / name for name in RESULT_FILES)}",
        f"Next, for the training curves: {command('report', out)}",
    )
