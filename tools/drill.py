"""A fault drill: `python -m tools.drill --out DIR`. POSIX only.

`run` is killed or interrupted at random moments, runs out of room, and finds its newest checkpoint damaged. It must
never give a traceback or leave a process behind, and must end with the scores of a run that was left alone.
"""

import argparse
import contextlib
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

from road_aar.cli.messages import table
from road_aar.scoring.scores import read_scores
from road_aar.simulation.write_dataset import synthesise

SETTINGS = [
    "input.size=[32,96]",
    "train.batch_size=4",
    "train.epochs=4",
    "head.dropout=0.2",
    "tiny.branches=[standard,vehicle_group]",
]
FAULTS = ["kill"] * 7 + ["ctrl-c", "sigterm", "full disk"]


class Drill:
    def __init__(self, data: Path, processes: int, rng: random.Random) -> None:
        self.data, self.processes, self.rng = data, processes, rng
        self.slowest_exit = 0.0

    def attempt(self, out: Path, fault: str | None) -> bool:
        """Whether the run got to its end."""
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={self.processes}", "--master-addr=127.0.0.1"]
            launcher += [f"--master-port={free.getsockname()[1]}", "--no-python", sys.executable]
        words = [
            *(launcher if self.processes > 1 else []),
            "-m",
            "road_aar",
            "run",
            "demo",
            "--data",
            self.data,
            "--out",
            out,
        ]
        room = self.rng.randrange(1000, 2_000_000) if fault == "full disk" else resource.RLIM_INFINITY
        with tempfile.TemporaryFile("w+") as log:
            before = newest_change(out)
            process = subprocess.Popen(
                [sys.executable, *words, *SETTINGS],
                stdout=log,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
                start_new_session=True,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
            )
            if fault in ("kill", "ctrl-c", "sigterm"):
                self.strike(process, fault, out, before)
            try:
                process.wait(120)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                sys.exit(f"After {fault or 'no fault'}, it hung.")
            log.seek(0)
            text = log.read()
        # torchrun prints its own traceback when it is signalled or a process fails; a rank's starts with its number.
        ours = "Traceback" in text if self.processes == 1 else "]: Traceback" in text and fault != "kill"
        if ours or (process.returncode and (not fault or (fault == "full disk" and "Cannot write" not in text))):
            sys.exit(f"After {fault or 'no fault'}:\n{text}")
        return process.returncode == 0

    def strike(self, process: subprocess.Popen, fault: str, out: Path, before: float) -> None:
        while process.poll() is None and newest_change(out) == before:  # a fault during the imports tests little
            time.sleep(0.02)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(self.rng.uniform(0, 3))
        if process.poll() is not None:
            return
        family, start = psutil.Process(process.pid).children(recursive=True), time.monotonic()
        if fault == "kill":  # one process alone, as the out-of-memory killer would
            ranks = psutil.Process(process.pid).children() if self.processes > 1 else []
            self.rng.choice(ranks or [process]).kill()
        else:
            os.killpg(process.pid, signal.SIGINT if fault == "ctrl-c" else signal.SIGTERM)
        process.wait(120)
        if fault != "kill":
            self.slowest_exit = max(self.slowest_exit, time.monotonic() - start)
        if left := [each for each in psutil.wait_procs(family, 8)[1] if each.status() != psutil.STATUS_ZOMBIE]:
            sys.exit(f"After {fault}, these were left behind: {left}")

    def damage(self, out: Path) -> bool:
        """Cut or overwrite a part of the newest state, if the one before it is there to stand in."""
        states = [path for path in out.glob("runs/*/state.pt") if path.with_name("state-before.pt").exists()]
        if states:
            path = max(states, key=lambda path: path.stat().st_mtime)
            with path.open("r+b") as stream:
                stream.seek(self.rng.randrange(path.stat().st_size))
                stream.truncate() if self.rng.random() < 0.5 else stream.write(self.rng.randbytes(500))
        return bool(states)


def newest_change(out: Path) -> float:
    with contextlib.suppress(FileNotFoundError):
        return max((path.stat().st_mtime for path in (out, *out.rglob("*")) if path.exists()), default=0)
    return time.time()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--processes", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    arguments.out.mkdir(parents=True)
    data = synthesise(arguments.out / "data", clips=(60, 40, 70), size=(32, 96)).root
    for processes in arguments.processes:
        drill, counts = Drill(data, processes, random.Random(arguments.seed)), Counter()
        calm, out = arguments.out / f"calm-{processes}", arguments.out / f"drilled-{processes}"
        drill.attempt(calm, None)
        while counts["kill"] < arguments.kills or out.exists():
            fault = drill.rng.choice(FAULTS) if counts["kill"] < arguments.kills else None
            if not drill.attempt(out, fault):
                counts[fault] += 1
                counts["damaged"] += drill.rng.random() < 0.25 and drill.damage(out)
                continue
            for name in ("scores/val.npz", "scores/test.npz"):
                if not np.array_equal(read_scores(calm / name).values, read_scores(out / name).values):
                    sys.exit(f"{out / name} differs from {calm / name}.")
            counts["identical runs"] += 1
            shutil.rmtree(out)
        keys = [*dict.fromkeys(FAULTS), "damaged", "identical runs"]
        rows.append([processes, *(counts[key] for key in keys), drill.slowest_exit])
    print(table([["processes", *keys, "slowest exit, s"], *rows]))


if __name__ == "__main__":
    main()
