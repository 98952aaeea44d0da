"""Reproduce the ShapeAug paper's tables for one dataset.

Run it as `python -m tools.event_tables dvs_gesture --data ROOT --out DIR`. Repeating the command resumes where it
stopped.
"""

import argparse
from pathlib import Path

import numpy as np

from road_aar.cli.messages import table
from road_aar.events.config import CORRUPTIONS, load_config
from road_aar.events.evaluation import evaluate
from road_aar.events.training import train
from tools.running import run_tool

TRAININGS = ("geo", "drop", "mix", "shape", "drop+shape", "mix+shape", "mix+drop", "mix+drop+shape")
COLUMNS = ("accuracy", "top5", "mAP", "AP50", "AP75", "AP_car", "AP_pedestrian")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument(
        "--sizes",
        type=float,
        nargs="*",
        help="the largest shape sizes to compare in the first table (default: the paper's)",
    )
    parser.add_argument(
        "--trainings",
        nargs="*",
        choices=TRAININGS,
        help="the augmentations to compare in the second table (default: the paper's)",
    )
    arguments = parser.parse_args()
    base = load_config(arguments.config, arguments.overrides)
    sizes = ([50, 100, 150] if base.detects else [10, 30, 50]) if arguments.sizes is None else arguments.sizes
    trainings = (
        (("geo", "shape") if base.detects else TRAININGS) if arguments.trainings is None else arguments.trainings
    )

    def results(training: str, size: float, corruption: str | None = None) -> list[dict]:
        """Train a model per seed with the augmentations that `training` names, and return each model's metrics.

        `size` is the largest shape size, and `corruption` is applied during evaluation.
        """
        size, found = size if "shape" in training else base.augment.shape_size, []
        probabilities = [
            f"augment.{name}={(getattr(base.augment, name) or 0.5) * (name in training)}"
            for name in ("drop", "mix", "shape")
        ]
        for seed in arguments.seeds:
            run = arguments.out / f"{training}-{size:g}-{seed}"
            settings = [*arguments.overrides, *probabilities, f"augment.shape_size={size}", f"train.seed={seed}"]
            train(load_config(arguments.config, settings), arguments.data, run)
            found.append(evaluate(run, arguments.data, corruption=corruption))
        return found

    def cell(seeds: list[dict], key: str) -> str:
        """Format the mean of the metric `key` over the seeds, followed by each seed's value if there are several."""
        values = [each[key] for each in seeds]
        return f"{np.mean(values):.3f}" + (
            f" ({', '.join(f'{each:.2f}' for each in values)})" if len(values) > 1 else ""
        )

    if sizes:
        rows = {"geo": results("geo", 0)} | {f"shapes up to {size:g}": results("shape", size) for size in sizes}
        keys = [key for key in COLUMNS if rows["geo"][0].get(key) is not None]
        print(
            table([["training", *keys], *([name, *(cell(row, key) for key in keys)] for name, row in rows.items())]),
            "\n",
        )
    if trainings:
        key, tests = "mAP" if base.detects else "accuracy", (None, *CORRUPTIONS)
        cells = [
            [name, *(cell(results(name, base.augment.shape_size, test), key) for test in tests)] for name in trainings
        ]
        print(table([[f"{key}: training, test", "clean", *CORRUPTIONS], *cells]))


if __name__ == "__main__":
    run_tool(main)
