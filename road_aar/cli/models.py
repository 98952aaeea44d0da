"""`train`, `predict` and `import-checkpoint`."""

from argparse import Namespace

from road_aar import processes
from road_aar.cli import options
from road_aar.cli.messages import command, model_written, say, scores_written
from road_aar.config import LABELLED_SPLITS
from road_aar.data.windows import SAMPLINGS
from road_aar.files import user_path
from road_aar.inference.predict import predict as predict_split
from road_aar.pipeline.run import train_one
from road_aar.runs import model_file
from road_aar.training.jobs import config_to_train


def add_commands(commands: options.Commands) -> None:
    parser = options.add_command(commands, "train", train)
    parser.add_argument(
        "config", metavar="CONFIG", help="a built-in config such as x3d_m, a YAML file, or a saved model to fine-tune"
    )
    options.add_data(parser)
    options.add_out(parser, "RUN", "the run folder")
    options.add_precision(parser)
    options.add_overrides(parser)

    parser = options.add_command(commands, "predict", predict)
    parser.add_argument("model", type=user_path, metavar="MODEL", help="a run folder or a saved model")
    options.add_data(parser, split=True)
    options.add_out(parser, "SCORES", "the .npz file to write")
    parser.add_argument(
        "--windows", choices=SAMPLINGS, default="all", help="average all (default), or take the middle one"
    )
    options.add_occlude(parser)
    options.add_precision(parser)

    parser = options.add_command(commands, "import-checkpoint", import_checkpoint)
    parser.add_argument("file", type=user_path, metavar="FILE", help="an official Action-slot checkpoint for TACO")
    options.add_out(parser, "MODEL", "the .safetensors file to write")
    parser.add_argument(
        "--trained-on",
        nargs="+",
        choices=LABELLED_SPLITS,
        default=list(LABELLED_SPLITS),
        help="the file does not say; by default train and val, as for the published scores",
    )


def train(arguments: Namespace) -> None:
    """train one model; the same command resumes it"""
    config = config_to_train(arguments.config, arguments.overrides)
    train_one(config, options.dataset(arguments), arguments.out, arguments.precision)
    model_written(arguments, model_file(arguments.out))


def predict(arguments: Namespace) -> None:
    """score a split with one model"""
    path, out = model_file(arguments.model), options.output_file(arguments, ".npz")
    say(f"Model: {path}")
    dataset = options.dataset(arguments)
    scores = predict_split(
        path,
        dataset,
        arguments.split,
        sampling=arguments.windows,
        precision=arguments.precision,
        occlusion=arguments.occlude,
    )
    processes.on_main(lambda: scores.write(out))
    scores_written(arguments, scores.about)


def import_checkpoint(arguments: Namespace) -> None:
    """convert an official Action-slot checkpoint into a saved model"""
    from road_aar.models.official import import_official

    import_official(arguments.file, options.output_file(arguments, ".safetensors"), arguments.trained_on)
    following = command("predict", arguments.out, "--data", "TACO", "--split", "test", "--out", "test.npz")
    say(f"Wrote {arguments.out}, as trained on {' and '.join(arguments.trained_on)}.", f"Next: {following}")
