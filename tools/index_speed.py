"""Time `search` on a generated index, or `scan` against `recognize`. See docs/search.md."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from road_aar.cli.messages import table
from road_aar.data.video_writer import write_video
from tools.generated_index import write_fleet
from tools.measure import Measured, measure

QUERIES = [
    ["--find", "Z4-Z2:K", "--csv"],
    ["--find", "*:K", "--csv"],
    ["--find", "*:K", "--top", 100, "--json"],
    ["--find", "Z1-Z4:C", "--with", "Z3-Z1:*"],
    ["--top", 100],
    ["--csv"],
    ["--find", "*:K", "--json"],
]


def best_of(repeats: int, *options: object) -> Measured:
    """Run a road-aar command `repeats` times, and return the measurement of the fastest run."""
    return min(measure("road_aar", *options) for _ in range(repeats))


def time_search(folder: Path, hours: int, minutes_per_video: int) -> None:
    """Generate an index of `hours` hours in `folder`, and print the time and memory of each of `QUERIES` on it."""
    write_fleet(folder, hours, minutes_per_video)
    rows: list[list[object]] = [["search", "seconds", "GB", "lines"]]
    for options in QUERIES:
        seconds, gigabytes, output = best_of(2, "search", folder, *options)
        rows.append([" ".join(map(str, options)), seconds, gigabytes, output.count("\n")])
    print(f"{hours} hours, {sum(each.stat().st_size for each in folder.iterdir()) / 1e9:.1f} GB", table(rows), sep="\n")


def write_videos(folder: Path, count: int, frames: int, size: tuple[int, int], seed: int) -> Path:
    """Write `count` videos of a scrolling random texture into `folder`, at 10 frames per second, and return `folder`.

    `size` is (height, width).
    """
    rng = np.random.default_rng(seed)
    for number in range(count):
        texture = np.asarray(Image.fromarray(rng.integers(256, size=(9, 16, 3), dtype=np.uint8)).resize(size[::-1]))
        pictures = (Image.fromarray(np.roll(texture, 3 * step, 1)) for step in range(frames))
        write_video(pictures, folder / f"{number:05d}.mp4", 10)
    return folder


def time_scan(folder: Path, model: Path) -> None:
    """Print the time of `scan` relative to `recognize`, on a few long videos and on many short ones.

    Then print the time of rescanning 10,000 files, first when most are new copies and then when none has changed.
    """
    sets = {"6 videos of a minute": (6, 600, (360, 640)), "300 videos of 2 s": (300, 20, (90, 160))}
    for seed, (name, shape) in enumerate(sets.items()):
        videos = write_videos(folder / f"videos-{seed}", *shape, seed)
        scans, recognitions = [], []
        for turn in range(2):
            recognitions.append(best_of(1, "recognize", model, videos, "--csv").seconds)
            scans.append(best_of(1, "scan", model, videos, "--out", folder / f"index-{seed}-{turn}").seconds)
        print(f"{name}: scan takes {min(scans):.1f} s, {min(scans) / min(recognitions):.2f} times as long as recognize")
    for number in range(10_000 - len(originals := sorted(videos.iterdir()))):
        shutil.copy(originals[number % len(originals)], videos / f"copy-{number}.mp4")
    first, second = (best_of(1, "scan", model, videos, "--out", folder / "index-1-0").seconds for _ in range(2))
    print(f"10,000 files: {first:.1f} s to take in the copies among them, and {second:.1f} s when all are unchanged")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=10_000)
    parser.add_argument("--minutes-per-video", type=int, default=5)
    parser.add_argument(
        "--model",
        type=Path,
        help="time `scan` with this model instead of `search`; a fast model shows its overhead most",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.model:
            time_scan(Path(folder), arguments.model.resolve())
        else:
            time_search(Path(folder), arguments.hours, arguments.minutes_per_video)


if __name__ == "__main__":
    main()
