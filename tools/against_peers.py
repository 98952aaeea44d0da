"""Time `predict` and `ensemble` against OpenVINO and ONNX Runtime, on one core and on all. See docs/speed.md.

The runtimes take turns for several rounds, and the best time of each counts. All run in float32. It needs Linux.
"""

import argparse
import json
import os
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import torch

from road_aar.cli.messages import table
from road_aar.ensemble.cost import operations_per_window
from road_aar.models.saved import load_model
from road_aar.storage.model_locations import resolve_model_file
from tools import peers
from tools.benchmark import CLASS_COUNTS, EPOCHS, WINDOWS, Bench
from tools.measure import measure

MEMBERS = EPOCHS * len(CLASS_COUNTS)


def operations_per_second(threads: int) -> float:
    """Measure the CPU's peak floating-point operations per second on `threads` threads.

    It times a large pointwise convolution, which is the fastest matrix product that torch has on any x86 CPU.
    """
    torch.set_num_threads(threads)
    images, weight = torch.randn(16, 512, 32, 32).to(memory_format=torch.channels_last), torch.randn(512, 512, 1, 1)
    times = []
    for _ in range(10):
        start = time.perf_counter()
        torch.conv2d(images, weight)
        times.append(time.perf_counter() - start)
    return 2 * images.numel() * len(weight) / min(times)


def comparison_rows(
    bench: Bench, onnx: Path, runtimes: list[str], threads: int, works: list[str], rounds: int
) -> list[list]:
    """Time each command in `works` and each runtime on `threads` threads, and return one table row per command.

    A row has the seconds per window that the arithmetic alone would take at the CPU's peak rate, those of each
    runtime, those of road-aar, and road-aar's speed-up over the fastest runtime.
    """
    clips = {"predict": max(2, 12 // bench.upsample**2), "ensemble": 2}
    peer_results = {name: [] for name in runtimes}
    ours = {(work, count): [] for work in works for count in (1, clips[work])}
    for _ in range(rounds):
        for name in runtimes:
            options = [
                "--model",
                onnx,
                "--data",
                bench.data.root,
                "--threads",
                threads,
                "--windows",
                8 // bench.upsample,
            ]
            peer_results[name].append(json.loads(measure("tools.peers", name, *options).output.splitlines()[-1]))
        for (work, count), times in ours.items():
            times.append(getattr(bench, work)(count).seconds)
    trunk, tail_and_head = operations_per_window(load_model(resolve_model_file(bench.members() / "x3d-standard-16")))
    rate, rows = operations_per_second(threads), []
    for work in works:
        extra_members = 0 if work == "predict" else MEMBERS - 1
        theirs = [
            min(each["seconds"] + extra_members * each["without_decoding"] for each in peer_results[name])
            for name in runtimes
        ]
        seconds = (min(ours[work, clips[work]]) - min(ours[work, 1])) / (clips[work] - 1) / WINDOWS
        arithmetic = (trunk + (1 + extra_members) * tail_and_head) / rate
        rows.append([work, threads, arithmetic, *theirs, seconds, f"{min(theirs) / seconds:.2f}x"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=["predict", "ensemble"], default=["predict", "ensemble"])
    parser.add_argument("--upsample", type=int, choices=[1, 2], default=1)
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, os.process_cpu_count()}))
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    cores, runtimes = sorted(os.sched_getaffinity(0)), list(filter(find_spec, peers.RUNTIMES))
    rows: list[list] = [["work, s per window", "cores", "arithmetic", *runtimes, "product", "against the fastest"]]
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.upsample, "fp32")
        onnx = peers.export(bench.weights, arguments.upsample, Path(folder) / "stock.onnx")
        bench.members()
        for threads in arguments.threads:
            os.sched_setaffinity(0, cores[:threads])  # The measured processes inherit this affinity.
            rows += comparison_rows(bench, onnx, runtimes, threads, arguments.work, arguments.rounds)
    print(table(rows))


if __name__ == "__main__":
    main()
