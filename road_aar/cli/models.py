"""`train` and `predict`."""

from argparse import Namespace

from road_aar import processes
from road_aar.cli import options
from road_aar.cli.messages import command, data_options, say, scores_written
from road_aar.config import load_config
from road_aar.data.splits import ids_name
from road_aar.data.windows import SAMPLINGS
from road_aar.files import require_writable
from road_aar.inference.predict import predict as predict_split
from road_aar.pipeline.plan import require_sound
from road_aar.runs import RunFolder, model_file
from road_aar.training.jobs import Job
from road_aar.training.train import train as train_jobs


def add_commands(commands: options.Commands) -> None:
    parser = options.add_command(commands, "train", train)
    parser.add_argument("config", metavar="CONFIG", help="a built-in config, such as x3d_m or tiny, or a YAML file")
    options.add_data(parser)
    options.add_out(parser, "RUN", "the run folder")
    options.add_precision(parser)
    options.add_overrides(parser)

    parser = options.add_command(commands, "predict", predict)
    parser.add_argument("model", type=options.path, metavar="MODEL", help="a run folder or a saved model")
    options.add_data(parser, split=True)
    options.add_out(parser, "SCORES", "the .npz file to write")
    parser.add_argument(
        "--windows", choices=SAMPLINGS, default="all", help="average all (default), or take the middle one"
    )
    options.add_precision(parser)


def train(arguments: Namespace) -> None:
    """train one model; the same command resumes it"""
    job = Job(load_config(arguments.config, arguments.overrides), RunFolder(arguments.out))
    dataset = options.dataset(arguments)
    splits = {*job.config.train.splits, *(["val"] if dataset.has(ids_name("val")) else [])}
    processes.on_main(lambda: require_sound(dataset, sorted(splits)))
    require_writable(arguments.out)
    train_jobs([job], dataset, arguments.precision)
    where = [*data_options(arguments), "--split", "val", "--out", arguments.out / "val.npz"]
    say(f"Wrote {model_file(arguments.out)}", f"Next: {command('predict', arguments.out, *where)}")


def predict(arguments: Namespace) -> None:
    """score a split with one model"""
    path, out = model_file(arguments.model), options.output_file(arguments, ".npz")
    say(f"Model: {path}")
    dataset = options.dataset(arguments)
    scores = predict_split(path, dataset, arguments.split, sampling=arguments.windows, precision=arguments.precision)
    processes.on_main(lambda: scores.write(out))
    scores_written(arguments, scores.about)
