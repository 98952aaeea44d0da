"""Time road-aar's commands against the plain baseline: `python -m tools.benchmark`. See docs/speed.md.

Each command is timed on a small workload and on a larger one. The difference gives the time per unit of work, and
the remainder is start-up.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import yaml

from road_aar.cli.messages import table
from road_aar.labels.space import TACO_LABELS
from road_aar.models.card import read_card
from road_aar.models.saved import load_model, save_model
from road_aar.runtime import devices, resources
from road_aar.simulation.write_dataset import synthesise
from road_aar.storage.run_folder import RunFolder
from tools.generated import write_x3d_m
from tools.measure import Measured, measure

GPU = torch.cuda.is_available()
# A clip of 48 frames has three windows of 16 with no frame in common. The windows of TACO's clips share some frames,
# which would favour road-aar.
FRAMES, WINDOWS = 48, 3
EPOCHS = 5
CLASS_COUNTS = [len(TACO_LABELS.branch_classes(name)) for name in TACO_LABELS.branch_names]
WORKS = ("predict", "train", "branches", "ensemble")


class Bench:
    """A synthetic dataset and random X3D-M weights in `folder`, with a method that times each workload on them."""

    def __init__(self, folder: Path, upsample: int, precision: str) -> None:
        self.folder, self.upsample, self.precision = folder, upsample, precision
        self.batch = (8 if GPU else 2) // upsample
        self.scale = 16 if GPU else 1
        counts = (10 * self.batch * self.scale, 1, 12 * self.scale)
        self.data = synthesise(folder / "data", clips=counts, frames=FRAMES, size=(256, 768))
        self.weights = write_x3d_m(folder / "X3D_M.pyth")
        self.settings = [f"input.upsample={upsample}", f"model.weights={self.weights}", "train.epochs=1"]
        self.settings += [f"train.batch_size={self.batch}", "train.calibration_clips=1"]
        self.recipe = folder / "recipe.yaml"
        self.recipe.write_text(yaml.safe_dump({"backbones": {"x3d": {"config": "x3d_m", "branches": ["all"]}}}))

    def baseline(self, work: str, batches: int, classes: list[int]) -> Measured:
        """Time `tools.baseline` on `batches` batches of `predict` or `train`, with one model per count in `classes`."""
        options = ["--data", self.data.root, "--weights", self.weights, "--upsample", self.upsample]
        return measure(
            "tools.baseline", work, *options, "--batch-size", self.batch, "--batches", batches, "--classes", *classes
        )

    def product(self, split: str, count: int, *options: object) -> Measured:
        """Time a road-aar command, given by `options`, on the first `count` clips of a split."""
        splits = Path(tempfile.mkdtemp(dir=self.folder))
        for file in self.data.root.glob("taco_*.json"):
            shutil.copy(file, splits)
        (splits / f"taco_{split}_data.json").write_text(json.dumps(self.data.ids(split)[:count]))
        return measure(
            "road_aar", *options, "--data", self.data.root, "--splits", splits, "--precision", self.precision
        )

    def train(self, steps: int) -> Measured:
        """Time the `train` command on X3D-M for one epoch of `steps` batches."""
        out = Path(tempfile.mkdtemp(dir=self.folder)) / "run"
        return self.product("train", steps * self.batch, "train", "x3d_m", "--out", out, *self.settings)

    def branches(self, steps: int, out: Path | None = None) -> Measured:
        """Time the `run` command as it trains all of the recipe's branches together for `steps` batches."""
        options = ["run", self.recipe, "--member", "*", "--out", out or tempfile.mkdtemp(dir=self.folder)]
        return self.product("train", steps * self.batch, *options, *self.settings)

    def members(self) -> Path:
        """Return a runs folder with five saved epochs of each branch, creating it on the first call.

        The models have equal trunks, and tails that all differ. Each call deletes their cached scores.
        """
        runs = self.folder / "members/runs"
        if not runs.exists():
            self.branches(1, runs.parent)
        for run in map(RunFolder, runs.glob("x3d-*")):
            shutil.rmtree(run.path / "scores", ignore_errors=True)
            if len(run.kept_epochs()) < EPOCHS:
                model, card = load_model(run.model_file(1)), read_card(run.model_file(1))
                for epoch in range(2, EPOCHS + 1):
                    for parameter in model.tail.parameters():
                        parameter.data += 1e-4 * torch.randn_like(parameter)
                    save_model(model, run.model_file(epoch), card.lineage, epoch)
        return runs

    def predict(self, clips: int) -> Measured:
        """Time the `predict` command with one model on `clips` test clips."""
        options = ["predict", self.members() / "x3d-standard-16", "--split", "test", "--out", self.folder / "s.npz"]
        return self.product("test", clips, *options)

    def ensemble(self, clips: int) -> Measured:
        """Time the `ensemble` command with every branch and epoch on `clips` test clips."""
        options = ["ensemble", self.recipe, "--runs", self.members(), "--split", "test", "--out", self.folder / "s.npz"]
        epochs = [f"train.epochs={EPOCHS}", f"x3d.epochs={list(range(1, EPOCHS + 1))}"]
        return self.product("test", clips, *options, *self.settings, *epochs)

    def row(self, work: str) -> list[object]:
        """Time one of `WORKS` with the baseline and with road-aar, and return its row of the results table.

        The seconds are per window for `predict` and `ensemble`, and per training step otherwise.
        """
        scoring = work in ("predict", "ensemble")
        models = CLASS_COUNTS if work in ("branches", "ensemble") else [64]
        batches = self.scale * (2 if len(models) == 1 else 1)
        plain = self.baseline("predict" if scoring else "train", batches, models)
        # The baseline's members share nothing, so each epoch costs what the first does.
        theirs = plain.reported_seconds() / batches / (self.batch if scoring else 1)
        theirs *= EPOCHS if work == "ensemble" else 1
        more = {"predict": 10, "train": 8, "branches": 3, "ensemble": 2}[work] * self.scale // self.upsample
        ours, start_up, peak = time_per_unit(getattr(self, work), 1, 1 + more)
        ours /= WINDOWS if scoring else 1
        size = f"16x{256 * self.upsample}x{768 * self.upsample}"
        return [work, size, theirs, ours, f"{theirs / ours:.1f}x", start_up, plain.gigabytes, peak]


def time_per_unit(run: Callable[[int], Measured], small_count: int, large_count: int) -> tuple[float, float, float]:
    """Time `run` on two amounts of work. Return the seconds per unit, the seconds of start-up and the peak GB."""
    run(small_count)  # This warms up, since the first run on a machine also chooses its kernels.
    small_run, large_run = run(small_count), run(large_count)
    each = (large_run.seconds - small_run.seconds) / (large_count - small_count)
    return each, small_run.seconds - small_count * each, large_run.gigabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--upsample", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    precision = devices.choose_precision(arguments.precision, torch.device("cuda" if GPU else "cpu"))
    name = torch.cuda.get_device_name() if GPU else f"CPU with {torch.backends.cpu.get_cpu_capability()}"
    print(f"{name}, {resources.cores()} cores, torch {torch.__version__}; the product in {precision}", flush=True)
    rows: list[list[object]] = [
        ["work", "size", "baseline s", "product s", "speed-up", "start-up s", "baseline GB", "product GB"]
    ]
    for upsample in arguments.upsample:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(Path(folder), upsample, precision)
            for work in arguments.work:
                rows.append(bench.row(work))
                print(table(rows).splitlines()[-1], flush=True)
    print("", table(rows), sep="\n")


if __name__ == "__main__":
    main()
