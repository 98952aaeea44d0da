"""Times the product's commands beside the plain baseline: `python -m tools.benchmark`. See docs/speed.md.

Each command runs twice, on less work and on more. The difference gives the time per unit, and the rest is start-up.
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
# Such a clip has three windows of 16, with no frame in common. TACO's share some, which would favour the product.
FRAMES, WINDOWS = 48, 3
EPOCHS = 5
CLASS_COUNTS = [len(TACO_LABELS.branch_classes(name)) for name in TACO_LABELS.branch_names]
WORKS = ("predict", "train", "branches", "ensemble")


class Bench:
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
        words = ["--data", self.data.root, "--weights", self.weights, "--upsample", self.upsample]
        return measure(
            "tools.baseline", work, *words, "--batch-size", self.batch, "--batches", batches, "--classes", *classes
        )

    def product(self, split: str, count: int, *words: object) -> Measured:
        """Run a command on the first `count` clips of a split."""
        splits = Path(tempfile.mkdtemp(dir=self.folder))
        for file in self.data.root.glob("taco_*.json"):
            shutil.copy(file, splits)
        (splits / f"taco_{split}_data.json").write_text(json.dumps(self.data.ids(split)[:count]))
        return measure("road_aar", *words, "--data", self.data.root, "--splits", splits, "--precision", self.precision)

    def train(self, steps: int) -> Measured:
        out = Path(tempfile.mkdtemp(dir=self.folder)) / "run"
        return self.product("train", steps * self.batch, "train", "x3d_m", "--out", out, *self.settings)

    def branches(self, steps: int, out: Path | None = None) -> Measured:
        words = ["run", self.recipe, "--member", "*", "--out", out or tempfile.mkdtemp(dir=self.folder)]
        return self.product("train", steps * self.batch, *words, *self.settings)

    def members(self) -> Path:
        """A runs folder with five epochs of each branch: equal trunks, and tails that all differ."""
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
        words = ["predict", self.members() / "x3d-standard-16", "--split", "test", "--out", self.folder / "s.npz"]
        return self.product("test", clips, *words)

    def ensemble(self, clips: int) -> Measured:
        words = ["ensemble", self.recipe, "--runs", self.members(), "--split", "test", "--out", self.folder / "s.npz"]
        epochs = [f"train.epochs={EPOCHS}", f"x3d.epochs={list(range(1, EPOCHS + 1))}"]
        return self.product("test", clips, *words, *self.settings, *epochs)

    def row(self, work: str) -> list[object]:
        """Seconds are per window of one clip, or per step."""
        scoring = work in ("predict", "ensemble")
        models = CLASS_COUNTS if work in ("branches", "ensemble") else [64]
        batches = self.scale * (2 if len(models) == 1 else 1)
        plain = self.baseline("predict" if scoring else "train", batches, models)
        # The baseline's members share nothing, so each epoch costs what the first does.
        theirs = plain.reported_seconds() / batches / (self.batch if scoring else 1)
        theirs *= EPOCHS if work == "ensemble" else 1
        more = {"predict": 10, "train": 8, "branches": 3, "ensemble": 2}[work] * self.scale // self.upsample
        ours, start_up, peak = slope(getattr(self, work), 1, 1 + more)
        ours /= WINDOWS if scoring else 1
        size = f"16x{256 * self.upsample}x{768 * self.upsample}"
        return [work, size, theirs, ours, f"{theirs / ours:.1f}x", start_up, plain.gigabytes, peak]


def slope(run: Callable[[int], Measured], less: int, more: int) -> tuple[float, float, float]:
    """Seconds per unit, seconds of start-up, and peak gigabytes."""
    run(less)  # the first run on a machine also chooses its kernels
    small, large = run(less), run(more)
    each = (large.seconds - small.seconds) / (more - less)
    return each, small.seconds - less * each, large.gigabytes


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
