"""Running a Python module in a subprocess to measure its time and peak memory. It needs Linux."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# This script runs a module as the main program, and writes its peak memory to the file that the first argument names.
# The process measures itself, because the peak that the system reports to a parent starts from the parent's own.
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
    """The wall-clock time, the peak memory and the standard output of a finished process."""

    seconds: float
    gigabytes: float  # peak GPU memory if a GPU was used, and otherwise peak resident memory
    output: str

    def reported_seconds(self) -> float:
        """Return the time that the process measured itself: `seconds` in the JSON on its last line of output."""
        return json.loads(self.output.splitlines()[-1])["seconds"]


def measure(module: str, *arguments: object) -> Measured:
    """Run `python -m module` with `arguments` in a subprocess, and return its time, peak memory and output.

    Environment variables that tune the allocator or OpenMP's spin-waiting are not passed on, so the process starts
    from the defaults. If it fails, exit with its standard error.
    """
    tuning = ("MALLOC_", "GLIBC_TUN", "GOMP_SPIN")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(tuning)}
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "peak"
        command = [sys.executable, "-c", _WRAPPER, str(report), module, *map(str, arguments)]
        start = time.perf_counter()
        process = subprocess.run(
            command, capture_output=True, text=True, env=environment, cwd=Path(__file__).parents[1]
        )
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit(f"{module} {' '.join(map(str, arguments))} failed:\n{process.stderr}")
        return Measured(seconds, int(report.read_text()) / 1e9, process.stdout)
