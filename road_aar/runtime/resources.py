"""The cores and memory that this process may count on. A container or a Slurm job has less than its machine."""

import os
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller that /proc names, in versions 2 and 1 of Linux's control groups.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def on_this_machine() -> int:
    """How many of the job's processes share it."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def cores() -> int:
    from joblib import cpu_count

    return max(1, cpu_count() // on_this_machine())


def shorten_busy_waiting() -> None:
    """Before torch is imported. Beside other busy processes, its threads would spin while the one that they wait for
    has no core, and a step would take many times as long."""
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            own = Path(group.lstrip("/"))
            files = (_GROUPS / controller / each / _LIMIT_FILES[controller] for each in (own, *own.parents))
            limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()) != "max"]
    return min(limits) // on_this_machine()
