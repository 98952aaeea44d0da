"""Time ShapeAug on a batch against a plain loop and against a training step: `python -m tools.shape_speed`."""

import time
from collections.abc import Callable

import numpy as np
import torch

from road_aar.cli.messages import table
from road_aar.events.batches import Batch
from road_aar.events.config import load_config
from road_aar.events.evaluation import build_spiking_model
from road_aar.events.transforms import ShapeAug
from road_aar.runtime import devices


def plain_shapeaug(batch: torch.Tensor, largest: float, rng: np.random.Generator) -> torch.Tensor:
    """Return a batch of event frames, (B, T, 2, H, W), with ShapeAug applied by plain loops, as a timing baseline.

    It follows the paper's steps literally, and draws each shape of each frame of each sample in turn. `largest` is
    the largest shape size in pixels.
    """
    steps, _, height, width = batch.shape[1:]
    rows, columns = torch.arange(height).to(batch)[:, None], torch.arange(width).to(batch)

    def random_shape() -> dict:
        """Return a random circle, rectangle or ellipse, with its position and velocity."""
        kind, radii, angle = rng.integers(3), rng.uniform(3, largest, 2) / 2, rng.uniform(0, 2 * np.pi)
        velocity = rng.uniform(1, max(height, width) / 10) * np.array([np.cos(angle), np.sin(angle)])
        return {
            "box": kind == 1,
            "radii": radii if kind else radii[[0, 0]],
            "at": rng.random(2) * (width, height),
            "velocity": velocity,
        }

    results = []
    for sample in batch:
        shapes, frames = (
            [random_shape() for _ in range(rng.integers(1, 6))],
            torch.zeros(steps + 1, height, width).to(batch),
        )
        for frame in frames:
            for shape in shapes:
                x, y = (columns - shape["at"][0]) / shape["radii"][0], (rows - shape["at"][1]) / shape["radii"][1]
                frame[(x.abs() <= 1) & (y.abs() <= 1) if shape["box"] else x**2 + y**2 <= 1] = 1
                shape["at"] += shape["velocity"]
                if (shape["at"] < -shape["radii"]).any() or (shape["at"] > shape["radii"] + (width, height)).any():
                    shape.update(random_shape())
        change = frames.diff(dim=0)
        events = torch.stack([change < 0, change > 0], 1) & (torch.rand_like(sample) >= 0.2)
        results.append(sample * (frames[:-1] + frames[1:] == 0)[:, None] + events * sample[sample > 0].mean())
    return torch.stack(results)


def seconds(work: Callable[[], torch.Tensor], repeats: int) -> float:
    """Call `work` `repeats` times, and return the median seconds per call, or the minimum for one or two calls."""
    laps = []
    for _ in range(repeats):
        start = time.perf_counter()
        work().flatten()[0].item()  # Reading a value synchronizes with the GPU.
        laps.append(time.perf_counter() - start)
    return float(np.median(laps)) if repeats > 2 else min(laps)


def row(name: str) -> list[object]:
    """Time the plain loop, `ShapeAug` and a training step for the event config `name`, and return the table row."""
    device, config, rng = devices.device(), load_config(name, ["data.classes=[a,b]"]), np.random.default_rng(0)
    devices.set_up(config)
    size, largest = config.train.batch_size, config.augment.shape_size
    frames = torch.from_numpy(rng.poisson(0.1, (size, config.data.bins, 2, *config.size))).float().to(device)
    theirs, ours = (
        seconds(lambda: plain_shapeaug(frames, largest, rng), 5),
        seconds(lambda: ShapeAug(largest)(frames, rng), 15),
    )
    # A CPU's step takes time in proportion to the batch, so it is measured on two samples.
    model, count = build_spiking_model(config).to(device), size if device.type == "cuda" else 2
    batch = Batch(frames[:count], torch.eye(2).to(device)[[0] * count], [np.array([[10, 20, 90, 70, 1.0]])] * count)

    def step() -> torch.Tensor:
        """Run one forward and backward pass, and return a gradient that the timer can wait for."""
        with devices.autocast(devices.choose_precision("auto", device), device):
            output = model(batch.frames)
        model.losses(output, batch)[0].sum().backward()
        return next(model.parameters()).grad

    step_seconds = seconds(step, 2) * size / count
    return [
        name,
        "x".join(map(str, frames.shape)),
        theirs,
        ours,
        f"{theirs / ours:.1f}x",
        step_seconds,
        f"{ours / step_seconds:.2%}",
    ]


if __name__ == "__main__":
    header = ["config", "batch", "plain loop, s", "ShapeAug, s", "speed-up", "training step, s", "share of it"]
    print(table([header, *map(row, ("dvs_gesture", "gen1"))]))
