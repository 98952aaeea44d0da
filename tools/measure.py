"""Running a Python program in a process of its own, for its time and peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# Runs a module as the main program, and leaves the GPU's peak in the file that the first argument names.
_WRAPPER = """
import atexit, pathlib, runpy, sys
report, module = sys.argv.pop(1), sys.argv.pop(1)
def peak():
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        pathlib.Path(report).write_text(str(torch.cuda.max_memory_allocated()))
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
    """The process has the allocator's default settings, whatever this one's environment says."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_TUN"))}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        report = Path(folder) / "gpu"
        command = [sys.executable, "-c", _WRAPPER, str(report), module, *map(str, words)]
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=environment, cwd=Path(__file__).parents[1]
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read()
        if process.returncode:
            sys.exit(f"{module} {' '.join(map(str, words))} failed:\n{text}")
        resident = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Measured(seconds, (int(report.read_text()) if report.exists() else resident) / 1e9, text)
