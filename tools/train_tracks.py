"""Rebuild the built-in `tracks` model by training on simulated boxes alone. See docs/tracks.md."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from road_aar.config.sections import TrainConfig
from road_aar.config.video import Config
from road_aar.data.readers.base import FPS
from road_aar.labels.space import TACO_LABELS
from road_aar.models.backbones.track_features import mirrored
from road_aar.models.build import build_model
from road_aar.models.card import Lineage
from road_aar.models.heads.base import Prediction
from road_aar.models.saved import save_model
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, resources
from road_aar.simulation.track_samples import NO_ACTIVITY, NO_DETECTION, TrackSamples, simulate_tracks
from road_aar.simulation.traffic import Ranges
from road_aar.storage.model_locations import BUILT_IN_MODELS
from road_aar.training.optimizers import build_optimizers, learning_rate

SECONDS = 8.0  # This is a segment's length, so its 32 frames are a quarter of a second apart.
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
TRAINING = Ranges(jitter=(0.35, 1.15), flaws=(0, 1), leniency=(0, 1))


def simulate(count: int, stream: int, ranges: Ranges) -> TrackSamples:
    """Simulate `count` clips in parallel processes, and return their tracks and labels.

    The worlds' settings are drawn from `ranges`. `stream` is part of the random seed, so another one gives other
    clips.
    """
    with ProcessPoolExecutor(resources.cores()) as pool:
        seeds = [range(start, min(count, start + 500)) for start in range(0, count, 500)]
        parts = pool.map(partial(simulate_tracks, stream=stream, ranges=ranges), seeds)
        return TrackSamples(*map(np.concatenate, zip(*parts, strict=True)))


def train(model: VideoModel, samples: TrackSamples, epochs: int, batch_size: int, seed: int) -> None:
    """Train a track model in place on simulated clips, and print the losses after each epoch.

    The simulator knows each detection's class, so both the tracks and the clips are supervised.
    """
    device = devices.set_up(model)
    precision = devices.choose_precision("auto", device)
    rng = np.random.default_rng(seed)
    settings = TrainConfig(lr=4e-3, weight_decay=0.05, muon=True, schedule="one_cycle")
    optimizers = build_optimizers(model.to(device), settings).values()
    stored = [torch.from_numpy(each).to(device) for each in samples]
    mirror = torch.tensor([*TACO_LABELS.mirror_columns, NO_ACTIVITY, NO_DETECTION], device=device)
    counts = (samples.detection_labels != NO_DETECTION).any(2).sum(1)
    steps, start = len(counts) // batch_size, time.perf_counter()
    for epoch in range(epochs):
        # Clips with about as many tracks share a batch, which then needs little padding.
        batches = np.argsort(counts + rng.normal(0, 1, len(counts)))[: steps * batch_size].reshape(steps, batch_size)
        sums = torch.zeros(2, device=device)
        for step, rows in enumerate(rng.permutation(batches)):
            track_count, index = counts[rows].max() // 4 * 4 + 3, torch.from_numpy(rows).to(device)
            tables, detection_labels, clip_labels = (each[index] for each in stored)
            batch = _augmented(
                tables[:, : 1 + track_count].float(), detection_labels[:, :track_count].long(), clip_labels, mirror
            )
            with devices.autocast(precision, device):
                prediction = model(None, batch[0][:, None])
            losses = _losses(prediction, *batch[1:])
            losses.sum().backward()
            sums += losses.detach() / steps
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = learning_rate(settings, (epoch * steps + step + 0.5) / (epochs * steps))
                optimizer.step()
                optimizer.zero_grad()
        seconds = time.perf_counter() - start
        print(f"epoch {epoch + 1}: tracks {sums[0]:.2f}, clips {sums[1]:.2f}, {seconds:.0f} s", flush=True)


def _augmented(tables: Tensor, detection_labels: Tensor, clip_labels: Tensor, mirror: Tensor) -> tuple[Tensor, ...]:
    """Return a batch's track tables, detection labels and clip labels after random augmentation.

    Each clip is mirrored with a probability of one half, and up to about a tenth of its detections are dropped.
    `mirror` maps each label to that of its mirror image.
    """
    flip, share = torch.rand(2, len(tables), 1, 1, device=tables.device)
    flip, is_dropped = flip < 0.5, torch.rand_like(detection_labels, dtype=torch.float) < 0.1 * share**2
    tables = torch.where(flip[..., None], mirrored(tables), tables)
    tables[:, 1:] *= ~is_dropped[..., None]
    detection_labels = torch.where(flip, mirror[detection_labels], detection_labels).masked_fill(
        is_dropped, NO_DETECTION
    )
    return tables, detection_labels, torch.where(flip[:, 0], clip_labels[:, mirror[:-2]], clip_labels)


def _losses(prediction: Prediction, detection_labels: Tensor, clip_labels: Tensor) -> Tensor:
    """Return the tracks' cross-entropy and the clips' binary cross-entropy, (2,), averaged over the batch.

    A track's loss is averaged over its detections' labels, so a track that jumps between agents counts partly as
    each.
    """
    assert prediction.tracks is not None
    track_log_probabilities = prediction.tracks[:, 0]
    no_activity = (1 - track_log_probabilities.exp().sum(2, keepdim=True)).clamp(min=1e-6).log()
    log_probabilities = torch.cat([track_log_probabilities, no_activity], 2).gather(2, detection_labels.clamp(min=0))
    present = detection_labels != NO_DETECTION
    track_loss = -(log_probabilities * present / present.sum(2, keepdim=True).clamp(min=2)).sum()
    clip_loss = F.binary_cross_entropy_with_logits(prediction.activities, clip_labels.float(), reduction="sum")
    return torch.stack([track_loss, clip_loss]) / len(clip_labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clips", type=int, default=120_000)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--out", type=Path, default=BUILT_IN_MODELS["tracks"])
    arguments = parser.parse_args()
    samples = simulate(arguments.clips, 0, TRAINING)
    write_model(samples, arguments.epochs, arguments.batch_size, arguments.seed, arguments.out)


def write_model(samples: TrackSamples, epochs: int, batch_size: int, seed: int, out: Path) -> None:
    """Build a new track model, train it on `samples`, and save it to `out`."""
    torch.manual_seed(seed)
    model = build_model(Config.from_layers("tracks", SETTINGS))
    # This lets Muon's matrix products run in bfloat16 on hardware that supports it.
    torch.set_float32_matmul_precision("medium")
    train(model, samples, epochs, batch_size, seed)
    frequencies = dict(zip(TACO_LABELS.classes, samples.of_clips.mean(0).tolist(), strict=True))
    save_model(model, out, Lineage(frequencies=frequencies, seconds=SECONDS, fps=FPS), epochs)


if __name__ == "__main__":
    main()
