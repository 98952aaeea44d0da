"""Measure the time saved and the accuracy lost by scoring the `best` recipe's few windows rather than all.

It uses synthetic clips of 100 frames. The time is measured with X3D-M at three window lengths, and the accuracy with
small models that this tool trains.
"""

import argparse
import tempfile
import time
from pathlib import Path

import yaml

import road_aar
from road_aar.cli.main import main as command
from road_aar.config.loading import load_config
from road_aar.ensemble.recipe import load_recipe
from road_aar.inference.engine import Engine
from road_aar.models.build import build_model
from road_aar.simulation.write_dataset import synthesise

FRAMES, LENGTHS = 100, [16, 32, 64]
FEW_WINDOWS = load_recipe("best").windows
SMALL_MODELS = {
    "config": "tiny",
    "lengths": LENGTHS,
    "epochs": [8],
    "warm_start": {"epochs": [1], "set": {"augment": {"epochs": 0}, "train": {"epochs": 1, "lr": 2e-3}}},
}


def compare_time(folder: Path) -> None:
    """Print how long three X3D-M models take to score one clip with all windows and with `FEW_WINDOWS`."""
    clips = synthesise(folder / "large", clips=(1, 1, 1), frames=FRAMES, size=(256, 768)).clips("test")
    settings = ["model.weights=random", "input.upsample=1"]
    engine = Engine((build_model(load_config("x3d_m", [*settings, f"input.frames={n}"])) for n in LENGTHS), "fp32")

    def seconds(windows: str) -> float:
        start = time.perf_counter()
        list(engine.score(clips, windows, "predicting"))
        return time.perf_counter() - start

    _, few_seconds, all_seconds = map(seconds, ["middle", FEW_WINDOWS, "all"])  # The first call only warms up.
    print(
        f"A clip takes {all_seconds:.1f} s with all windows, "
        f"and {few_seconds:.1f} s with {FEW_WINDOWS}: {all_seconds / few_seconds:.1f}x"
    )


def compare_accuracy(folder: Path) -> None:
    """Train a small ensemble, and print its val mAP with the middle window, `FEW_WINDOWS` and all windows."""
    data = synthesise(folder / "small", clips=(1600, 200, 1), frames=FRAMES).root
    (recipe := folder / "recipe.yaml").write_text(
        yaml.safe_dump({"windows": FEW_WINDOWS, "backbones": {"tiny": SMALL_MODELS}})
    )
    assert not command(["run", str(recipe), "--data", str(data), "--out", str(folder / "out")])
    for windows in ("middle", FEW_WINDOWS, "all"):
        scores = road_aar.fuse(recipe, folder / "out/runs", data, "val", [f"windows={windows}"])
        print(f"windows={windows}: mAP {road_aar.evaluate(scores, data, 'val')['mAP']:.4f} on {len(scores.ids)} clips")


def main() -> None:
    comparisons = {"time": compare_time, "accuracy": compare_accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=comparisons)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [arguments.only] if arguments.only else comparisons:
            comparisons[name](Path(folder))


if __name__ == "__main__":
    main()
