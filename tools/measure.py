"""Running a Python program in a process of its own, for its time and peak memory. Linux only."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# Runs a module as the main program, and leaves its peak memory in the file that the first argument names.
# The peak that the system reports to a parent would start from the parent's own.
_WRAPPER = """
import atexit, pathlib, runpy, sys
report, module = sys.argv.pop(1), sys.argv.pop(1)
def peak():
    torch = sys.modules.get("torch")
    resident = 1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    on_gpu = torch and torch.cuda.is_initialized()
    pathlib.Path(report).write_text(str(torch.cuda.max_memory_allocated() if on_gpu else resident))
atexit.register(peak)
runpy.run_module(module, run_name="__main__", alter_sys=True)
"""


class Measured(NamedTuple):
    seconds: float
    gigabytes: float  # on the GPU if one was used, and otherwise resident
    output: str

    def reported_seconds(self) -> float:
        return json.loads(self.output.splitlines()[-1])["seconds"]


def measure(module: str, *words: object) -> Measured:
    """The process has the default settings of the allocator and of waiting, whatever this one's environment says."""
    tuning = ("MALLOC_", "GLIBC_TUN", "GOMP_SPIN")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(tuning)}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "peak"
        command = [sys.executable, "-c", _WRAPPER, str(report), module, *map(str, words)]
        start = time.perf_counter()
        process = subprocess.run(
            command, capture_output=True, text=True, env=environment, cwd=Path(__file__).parents[1]
        )
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit(f"{module} {' '.join(map(str, words))} failed:\n{process.stderr}")
        return Measured(seconds, int(report.read_text()) / 1e9, process.stdout)
