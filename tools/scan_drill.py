"""Checks that `search` gives what `recognize` gives, after a scan that was killed 20 times or shared by two."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tools.index_speed import write_videos
from tools.measure import measure

KILLS = 20
QUESTION = ["--find", "*:K", "--threshold", "0.02", "--json"]


def answer(*words: object) -> list[tuple[str, list]]:
    return [(each["input"], each["activities"]) for each in json.loads(measure("road_aar", *words, *QUESTION).output)]


def kill_once_it_writes(process: subprocess.Popen, index: Path, rng: random.Random) -> bool:
    """About half of the kills come while a file is half written. Gives whether the process was still running."""

    def states() -> list[int]:
        return [each.stat().st_size for each in index.glob("*.parquet")]

    before = states()
    while states() == before and process.poll() is None:
        time.sleep(0.01)
    if rng.random() < 0.5:
        time.sleep(rng.uniform(0, 0.3))
    else:
        while not any(index.glob(".*.partial")) and process.poll() is None:
            pass
    was_running = process.poll() is None
    process.kill()
    process.wait()
    return was_running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model, rng = parser.parse_args().model.resolve(), random.Random(0)
    os.environ["OMP_NUM_THREADS"] = "1"  # as under torchrun. Another number of threads rounds differently
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        videos = write_videos(folder / "videos", 400, 40, (90, 160), 0)
        expected = answer("recognize", model, videos)

        def scan(name: str, *launcher: str) -> subprocess.Popen:
            words = [sys.executable, *launcher, "-m", "road_aar", "scan", model, videos, "--out", folder / name]
            return subprocess.Popen(words)

        kills = sum(kill_once_it_writes(scan("killed"), folder / "killed", rng) for _ in range(KILLS))
        assert not scan("killed").wait()
        assert not any([each.wait() for each in [scan("two"), scan("two")]])  # noqa: C419 (both must end)
        assert not scan(
            "torchrun", "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
        ).wait()
        for name in ("killed", "two", "torchrun"):
            assert answer("search", folder / name) == expected, name
    print(f"The same {sum(len(each) for _, each in expected)} hits, after {kills} kills, and from two processes.")


if __name__ == "__main__":
    main()
