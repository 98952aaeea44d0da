"""Time an epoch on a frozen backbone with and without the feature cache: `python -m tools.feature_cache`.

It trains the head on synthetic clips without augmentation, and compares the resulting weights. See docs/speed.md.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch

import road_aar
from road_aar.cli.messages import table
from road_aar.simulation.write_dataset import synthesise


def epoch_seconds(run: Path) -> float:
    """Return a run's median seconds per epoch, from the modification times of its TensorBoard files.

    The time includes validation and saving the state.
    """
    ends = [path.stat().st_mtime for path in sorted((run / "tensorboard").iterdir())]
    return float(np.median(np.diff(ends)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="vjepa2_l")
    parser.add_argument("--clips", type=int, default=8, help="the number of train clips; val has a quarter as many")
    parser.add_argument("--size", type=int, nargs=2, default=[128, 384], metavar=("H", "W"))
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        counts = (arguments.clips, max(1, arguments.clips // 4), 1)
        data = synthesise(folder / "data", clips=counts, frames=16, size=tuple(arguments.size)).root
        settings = [
            f"input.size={arguments.size}",
            "augment.flip=0",
            "train.epochs=2",
            f"cache.folder={folder / 'cache'}",
        ]
        models = [
            road_aar.train(
                arguments.config,
                data,
                folder / cached,
                [*settings, f"cache.features={cached}"],
                precision=arguments.precision,
            )
            for cached in ("false", "true")
        ]
        plain, cached = (epoch_seconds(model.parent) for model in models)
        first, second = map(safetensors.torch.load_file, models)
        difference = max(float((first[name] - second[name]).abs().max()) for name in first)
    header = ["epoch without, s", "epoch from the cache, s", "speed-up", "largest difference in the weights"]
    print(table([header, [plain, cached, f"{plain / cached:.0f}x", f"{difference:.1g}"]]))


if __name__ == "__main__":
    main()
