"""Rebuilds the built-in `tracks` model from simulated boxes alone. See docs/tracks.md."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from road_aar.config.video import Config, TrainConfig
from road_aar.data.readers.base import FPS
from road_aar.labels.space import TACO_LABELS
from road_aar.models.backbones.tracks import mirrored
from road_aar.models.build import build_model
from road_aar.models.card import Lineage
from road_aar.models.saved import save_model
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, resources
from road_aar.simulation.track_samples import NO_ACTIVITY, NO_TRACK, TrackSamples, simulate_tracks
from road_aar.simulation.traffic import Ranges
from road_aar.storage.run_folder import BUILT_IN_MODELS
from road_aar.training.optimizers import build_optimisers, learning_rate

SECONDS = 8.0  # of a segment. Its 32 frames are a quarter of a second apart
# The training settings are those that `train tracks` starts from, for fine-tuning on clip labels.
SETTINGS = {
    "model": {"backbone": "tracks"},
    "head": {"kind": "tracks"},
    "input": {"frames": 32, "size": [512, 1024], "upsample": 1, "spread": True},
    "augment": {"epochs": None, "cutout": 0.0},
    "loss": {"positive_weight": 1.0, "ego": 0.0},
    "train": {"epochs": 10, "lr": 1e-4, "weight_decay": 0.0, "schedule": "one_cycle", "windows": 1},
    "cache": {"features": True},
}
BATCH = 128


def simulate(count: int, stream: int, ranges: Ranges) -> TrackSamples:
    with ProcessPoolExecutor(resources.cores()) as pool:
        seeds = [range(start, min(count, start + 500)) for start in range(0, count, 500)]
        parts = pool.map(partial(simulate_tracks, stream=stream, ranges=ranges), seeds)
        return TrackSamples(*map(np.concatenate, zip(*parts, strict=True)))


def train(model: VideoModel, samples: TrackSamples, epochs: int, seed: int) -> None:
    """The simulator knows each track's class, so both the tracks and the clips are supervised."""
    cpu = torch.device("cpu")
    precision = devices.choose_precision("auto", cpu)
    rng, settings = (
        np.random.default_rng(seed),
        TrainConfig(lr=4e-3, weight_decay=0.05, muon=True, schedule="one_cycle"),
    )
    optimisers = build_optimisers(model, settings).values()
    counts, mirror = (
        (samples.of_tracks != NO_TRACK).sum(1),
        torch.tensor([*TACO_LABELS.mirror_columns, NO_ACTIVITY, NO_TRACK]),
    )
    steps, start = len(counts) // BATCH, time.perf_counter()
    for epoch in range(epochs):
        # Clips with about as many tracks share a batch, which then needs little padding.
        batches = np.argsort(counts + rng.normal(0, 2, len(counts)))[: steps * BATCH].reshape(steps, BATCH)
        sums = torch.zeros(2)
        for step, rows in enumerate(rng.permutation(batches)):
            most = counts[rows].max() // 4 * 4 + 3  # few shapes, since each needs kernels of its own
            flip = torch.from_numpy(rng.random(BATCH) < 0.5)
            tables = torch.from_numpy(samples.tables[rows, : 1 + most]).float()
            of_tracks, of_clips = (
                torch.from_numpy(samples.of_tracks[rows, :most]).long(),
                torch.from_numpy(samples.of_clips[rows]),
            )
            tables[flip], of_tracks[flip], of_clips[flip] = (
                mirrored(tables[flip]),
                mirror[of_tracks[flip]],
                of_clips[flip][:, mirror[:-2]],
            )
            with devices.autocast(precision, cpu):
                prediction = model(None, tables)
            nothing = (1 - prediction.tracks.exp().sum(2, keepdim=True)).clamp(min=1e-6).log()
            by_track = F.nll_loss(
                torch.cat([prediction.tracks, nothing], 2).mT, of_tracks, ignore_index=NO_TRACK, reduction="sum"
            )
            by_clip = F.binary_cross_entropy_with_logits(prediction.activities, of_clips.float(), reduction="sum")
            losses = torch.stack([by_track, by_clip]) / BATCH
            losses.sum().backward()
            sums += losses.detach() / steps
            for optimiser in optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = learning_rate(settings, (epoch * steps + step + 0.5) / (epochs * steps))
                optimiser.step()
                optimiser.zero_grad()
        print(
            f"epoch {epoch + 1}: tracks {sums[0]:.2f}, clips {sums[1]:.2f}, {time.perf_counter() - start:.0f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clips", type=int, default=120_000)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--out", type=Path, default=BUILT_IN_MODELS["tracks"])
    arguments = parser.parse_args()
    samples = simulate(arguments.clips, 0, Ranges())
    write_model(samples, arguments.epochs, arguments.seed, arguments.out)


def write_model(samples: TrackSamples, epochs: int, seed: int, out: Path) -> None:
    torch.manual_seed(seed)
    model = build_model(Config.from_layers("tracks", SETTINGS))
    devices.set_up(model)
    torch.set_float32_matmul_precision("medium")  # Muon's products, in bfloat16 on hardware that has it
    train(model, samples, epochs, seed)
    frequencies = dict(zip(TACO_LABELS.classes, samples.of_clips.mean(0).tolist(), strict=True))
    save_model(model, out, Lineage(frequencies=frequencies, seconds=SECONDS, fps=FPS), epochs)


if __name__ == "__main__":
    main()
