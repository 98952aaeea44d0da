"""Check that `search` agrees with `recognize`, after a scan that was killed 20 times or shared by two processes."""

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
QUERY = ["--find", "*:K", "--threshold", "0.02", "--json"]


def activities_by_input(*command: object) -> list[tuple[str, list]]:
    """Run a `recognize` or `search` command with `QUERY`, and return each input's name and the activities found."""
    return [(each["input"], each["activities"]) for each in json.loads(measure("road_aar", *command, *QUERY).output)]


def kill_once_it_writes(process: subprocess.Popen, index: Path, rng: random.Random) -> bool:
    """Kill a scan shortly after it has changed the index, and return whether it was still running.

    About half of the kills are timed to come while a file is half written.
    """

    def part_sizes() -> list[int]:
        return [each.stat().st_size for each in index.glob("*.parquet")]

    before = part_sizes()
    while part_sizes() == before and process.poll() is None:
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
    # torchrun uses one thread per process. All runs must match that, since the thread count affects rounding.
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        videos = write_videos(folder / "videos", 400, 40, (90, 160), 0)
        expected = activities_by_input("recognize", model, videos)

        def scan(name: str, *launcher: str) -> subprocess.Popen:
            """Start a scan into the index folder `name`, under an optional `launcher`, and return its process."""
            command = [sys.executable, *launcher, "-m", "road_aar", "scan", model, videos, "--out", folder / name]
            return subprocess.Popen(command)

        kills = sum(kill_once_it_writes(scan("killed"), folder / "killed", rng) for _ in range(KILLS))
        assert not scan("killed").wait()
        concurrent = [scan("two"), scan("two")]
        exit_codes = [process.wait() for process in concurrent]
        assert not any(exit_codes)
        assert not scan(
            "torchrun", "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
        ).wait()
        for name in ("killed", "two", "torchrun"):
            assert activities_by_input("search", folder / name) == expected, name
    print(f"The same {sum(len(each) for _, each in expected)} hits, after {kills} kills, and from two processes.")


if __name__ == "__main__":
    main()
