"""Time the commands that run no model, in multiples of the time to import torch: `python -m tools.command_speed`.

The dataset has as many clips and frames as TACO, or `--times` as many. A clip's frames are links to one small image.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from road_aar.cli.messages import table
from road_aar.config.loading import load_config
from road_aar.data.clips import COPIES, MASKS, clip_folder
from road_aar.data.datasets.base import Dataset
from road_aar.data.datasets.taco import TacoDataset
from road_aar.ensemble.members import model_files
from road_aar.ensemble.recipe import load_recipe
from road_aar.ensemble.score_cache import open_caches
from road_aar.models.card import Card, Lineage
from road_aar.storage.run_folder import RunFolder
from road_aar.training.video.jobs import Job
from road_aar.training.video.labelled_clips import LabelledClips
from tools.measure import measure

CLIPS = {"train": 2753, "val": 977, "test": 1492}


def write_dataset(root: Path, times: int, frames: int, rng: np.random.Generator) -> Dataset:
    """Write and open a dummy dataset in TACO's layout, with `times` as many clips as TACO and random labels."""
    for split, count in CLIPS.items():
        ids = [f"town/{split}_{index // 100}/{index % 100}" for index in range(count * times)]
        for folder in (clip_folder(root, clip_id) / COPIES[0] for clip_id in ids):
            folder.mkdir(parents=True)
            Image.new("RGB", (48, 16)).save(folder / f"{0:08d}.jpg")
            for number in range(1, frames):
                os.link(f"{folder}/{0:08d}.jpg", f"{folder}/{number:08d}.jpg")
            if split == "train":  # The same files serve as masks.
                (folder.parents[1] / MASKS).parent.mkdir()
                (folder.parents[1] / MASKS).symlink_to(folder)
        (root / f"taco_{split}_data.json").write_text(json.dumps(ids))
        if split != "test":
            labels = {name: {"agents": (rng.random(64) < 0.04).astype(int).tolist(), "ego": 0} for name in ids}
            (root / f"taco_{split}_label.json").write_text(json.dumps(labels))
    return TacoDataset(root)


def write_members(runs: Path, dataset: Dataset, rng: np.random.Generator) -> None:
    """Write stand-ins for the 100 saved models of the `paper` recipe into `runs`.

    Each has a model card but no weights, and random cached scores for val and test, so that no model needs to run.
    """
    recipe = load_recipe("paper")
    configs, files = {member.name: member.config for member in recipe.members}, model_files(recipe, runs)
    for (name, epoch), source in files.items():
        source.model.parent.mkdir(parents=True, exist_ok=True)
        card = Card(configs[name], Lineage(["train"], dataset.ids("train")), epoch, f"{name}{epoch}")
        save_file({}, source.model, card.metadata())
    for split in ("val", "test"):
        for cache in open_caches(list(files.values()), dataset.clips(split), split, "all", "fp32"):
            cache.add(dataset.ids(split), rng.random((len(cache.stamps), len(cache.card.config.classes))), "fp32")
            cache.save()


def fingerprint_seconds(root: Path) -> float:
    """Return the seconds that a resumed run spends on fingerprinting its frames, masks and labels.

    The time to list the dataset's folders is not included.
    """
    dataset, config = TacoDataset(root), load_config("x3d_m")
    training, val = (LabelledClips.of(dataset, [split]) for split in ("train", "val"))
    assert all(clip.masks for clip in training.clips)
    start = time.perf_counter()
    job = Job(config, RunFolder(root / "unused"))
    job.inputs(training)
    val.frame_fingerprints(config.input.read_size)
    val.was_seen_by(job.lineage(training), "val")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--frames", type=int, default=100, help="per clip")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        if not (folder / "runs").exists():
            write_members(folder / "runs", write_dataset(folder / "data", arguments.times, arguments.frames, rng), rng)
        val, test = (["--data", folder / "data", "--split", split] for split in ("val", "test"))
        fuse = ["road_aar", "ensemble", "paper", "--runs", folder / "runs"]
        commands = {
            "import torch": ["torch.version"],
            "--help": ["road_aar", "--help"],
            "ensemble, val": [*fuse, *val, "--out", folder / "val.npz"],
            "ensemble, test": [*fuse, *test, "--out", folder / "test.npz"],
            "evaluate": ["road_aar", "evaluate", folder / "val.npz", *val],
            "submit": ["road_aar", "submit", folder / "test.npz", *test, "--out", folder / "submission.zip"],
            "report": ["road_aar", "report", folder / "val.npz", *val, "--out", folder / "report.html"],
            "check": ["road_aar", "check", "--data", folder / "data"],
        }
        best = {name: min(measure(*command) for _ in range(arguments.repeats)) for name, command in commands.items()}
        fingerprinting = fingerprint_seconds(folder / "data")
    unit = best["import torch"].seconds
    rows = [[name, each.seconds, each.seconds / unit, each.gigabytes] for name, each in best.items()]
    print(table([["command", "seconds", "x import torch", "GB"], *rows]))
    print(f"The fingerprints of a resumed run take {fingerprinting:.1f} s.")


if __name__ == "__main__":
    main()
