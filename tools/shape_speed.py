"""Times ShapeAug on a batch beside a plain loop, and beside a training step: `python -m tools.shape_speed`."""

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


def plain(batch: torch.Tensor, largest: float, rng: np.random.Generator) -> torch.Tensor:
    """The paper's steps as they read: each shape of each frame of each sample is drawn in turn."""
    steps, _, height, width = batch.shape[1:]
    rows, columns = torch.arange(height).to(batch)[:, None], torch.arange(width).to(batch)

    def new() -> dict:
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
        shapes, frames = [new() for _ in range(rng.integers(1, 6))], torch.zeros(steps + 1, height, width).to(batch)
        for frame in frames:
            for shape in shapes:
                x, y = (columns - shape["at"][0]) / shape["radii"][0], (rows - shape["at"][1]) / shape["radii"][1]
                frame[(x.abs() <= 1) & (y.abs() <= 1) if shape["box"] else x**2 + y**2 <= 1] = 1
                shape["at"] += shape["velocity"]
                if (shape["at"] < -shape["radii"]).any() or (shape["at"] > shape["radii"] + (width, height)).any():
                    shape.update(new())
        change = frames.diff(dim=0)
        events = torch.stack([change < 0, change > 0], 1) & (torch.rand_like(sample) >= 0.2)
        results.append(sample * (frames[:-1] + frames[1:] == 0)[:, None] + events * sample[sample > 0].mean())
    return torch.stack(results)


def seconds(work: Callable[[], torch.Tensor], repeats: int) -> float:
    laps = []
    for _ in range(repeats):
        start = time.perf_counter()
        work().flatten()[0].item()  # waits for a GPU
        laps.append(time.perf_counter() - start)
    return float(np.median(laps)) if repeats > 2 else min(laps)


def row(name: str) -> list[object]:
    device, config, rng = devices.device(), load_config(name, ["data.classes=[a,b]"]), np.random.default_rng(0)
    devices.set_up(config)
    size, largest = config.train.batch_size, config.augment.shape_size
    frames = torch.from_numpy(rng.poisson(0.1, (size, config.data.bins, 2, *config.size))).float().to(device)
    theirs, ours = seconds(lambda: plain(frames, largest, rng), 5), seconds(lambda: ShapeAug(largest)(frames, rng), 15)
    # A CPU's step takes time in proportion to the batch, so it is measured on two samples.
    model, count = build_spiking_model(config).to(device), size if device.type == "cuda" else 2
    batch = Batch(frames[:count], torch.eye(2).to(device)[[0] * count], [np.array([[10, 20, 90, 70, 1.0]])] * count)

    def step() -> torch.Tensor:
        with devices.autocast(devices.choose_precision("auto", device), device):
            output = model(batch.frames)
        model.losses(output, batch)[0].sum().backward()
        return next(model.parameters()).grad

    stepping = seconds(step, 2) * size / count
    return [
        name,
        "x".join(map(str, frames.shape)),
        theirs,
        ours,
        f"{theirs / ours:.1f}x",
        stepping,
        f"{ours / stepping:.2%}",
    ]


if __name__ == "__main__":
    header = ["config", "batch", "plain loop, s", "ShapeAug, s", "speed-up", "training step, s", "share of it"]
    print(table([header, *map(row, ("dvs_gesture", "gen1"))]))
