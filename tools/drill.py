"""Check that `run` survives injected faults: `python -m tools.drill --out DIR`. It needs a POSIX system.

`run` is killed or interrupted at random moments, runs out of disk space, and finds its newest training state damaged.
It must never print a traceback or leave a process behind, and must end with the same scores as an undisturbed run.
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
    """Starts `road-aar run demo` in `processes` processes, injects faults, and records the slowest exit on a signal."""

    def __init__(self, data: Path, processes: int, rng: random.Random) -> None:
        self.data, self.processes, self.rng = data, processes, rng
        self.slowest_exit = 0.0

    def attempt(self, out: Path, fault: str | None) -> bool:
        """Start or resume the run in `out` with one of `FAULTS`, or None, and return whether it finished successfully.

        Exit the drill if the run hangs, prints a traceback, or fails in a way that the fault does not explain.
        """
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={self.processes}", "--master-addr=127.0.0.1"]
            launcher += [f"--master-port={free.getsockname()[1]}", "--no-python", sys.executable]
        command = [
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
        max_file_bytes = self.rng.randrange(1000, 2_000_000) if fault == "full disk" else resource.RLIM_INFINITY
        with tempfile.TemporaryFile("w+") as log:
            before = newest_change(out)
            process = subprocess.Popen(
                [sys.executable, *command, *SETTINGS],
                stdout=log,
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
                start_new_session=True,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
            )
            if fault in ("kill", "ctrl-c", "sigterm"):
                self.inject_fault(process, fault, out, before)
            try:
                process.wait(120)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                sys.exit(f"After {fault or 'no fault'}, `run` hung.")
            log.seek(0)
            text = log.read()
        # torchrun prints a traceback of its own when it is signalled or a process fails, which does not count.
        # A traceback from a rank is prefixed with the rank's number in brackets.
        has_traceback = "Traceback" in text if self.processes == 1 else "]: Traceback" in text and fault != "kill"
        if has_traceback or (
            process.returncode and (not fault or (fault == "full disk" and "Cannot write" not in text))
        ):
            sys.exit(f"After {fault or 'no fault'}:\n{text}")
        return process.returncode == 0

    def inject_fault(self, process: subprocess.Popen, fault: str, out: Path, before: float) -> None:
        """Kill or signal `process` at a random moment after its first write to `out`, and wait for it to exit.

        `before` is the newest modification time in `out` from before the process started. Nothing is done if the
        process finishes first. Exit the drill if a child process survives.
        """
        # A fault during the imports would test little, so wait for the first write.
        while process.poll() is None and newest_change(out) == before:
            time.sleep(0.02)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(self.rng.uniform(0, 3))
        if process.poll() is not None:
            return
        descendants, start = psutil.Process(process.pid).children(recursive=True), time.monotonic()
        if fault == "kill":  # Kill only one process, as the out-of-memory killer would.
            ranks = psutil.Process(process.pid).children() if self.processes > 1 else []
            self.rng.choice(ranks or [process]).kill()
        else:
            os.killpg(process.pid, signal.SIGINT if fault == "ctrl-c" else signal.SIGTERM)
        process.wait(120)
        if fault != "kill":
            self.slowest_exit = max(self.slowest_exit, time.monotonic() - start)
        if left := [each for each in psutil.wait_procs(descendants, 8)[1] if each.status() != psutil.STATUS_ZOMBIE]:
            sys.exit(f"After {fault}, these processes were left behind: {left}")

    def damage_newest_state(self, out: Path) -> bool:
        """Truncate or corrupt the newest `state.pt` under `out`, and return whether there was one to damage.

        Only a run that has a previous state to fall back on is considered.
        """
        states = [path for path in out.glob("runs/*/state.pt") if path.with_name("state-before.pt").exists()]
        if states:
            path = max(states, key=lambda path: path.stat().st_mtime)
            with path.open("r+b") as stream:
                stream.seek(self.rng.randrange(path.stat().st_size))
                if self.rng.random() < 0.5:
                    stream.truncate()
                else:
                    stream.write(self.rng.randbytes(500))
        return bool(states)


def newest_change(out: Path) -> float:
    """Return the latest modification time of `out` or anything in it, or 0 if it does not exist.

    If a file vanishes during the search, return the current time.
    """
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
        reference, out = arguments.out / f"calm-{processes}", arguments.out / f"drilled-{processes}"
        drill.attempt(reference, None)
        while counts["kill"] < arguments.kills or out.exists():
            fault = drill.rng.choice(FAULTS) if counts["kill"] < arguments.kills else None
            if not drill.attempt(out, fault):
                counts[fault] += 1
                if drill.rng.random() < 0.25 and drill.damage_newest_state(out):
                    counts["damaged"] += 1
                continue
            for name in ("scores/val.npz", "scores/test.npz"):
                if not np.array_equal(read_scores(reference / name).values, read_scores(out / name).values):
                    sys.exit(f"{out / name} differs from {reference / name}.")
            counts["identical runs"] += 1
            shutil.rmtree(out)
        keys = [*dict.fromkeys(FAULTS), "damaged", "identical runs"]
        rows.append([processes, *(counts[key] for key in keys), drill.slowest_exit])
    print(table([["processes", *keys, "slowest exit, s"], *rows]))


if __name__ == "__main__":
    main()
