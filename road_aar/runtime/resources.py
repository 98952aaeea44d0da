"""Finds the cores and memory that this process may use. A container or a Slurm job has less than its machine."""

import os
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The file that holds a cgroup's memory limit, by the controller name in /proc: empty in cgroup v2, "memory" in v1.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def local_process_count() -> int:
    """Return how many of this job's processes run on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def cores() -> int:
    """Return this process's share of the usable CPU cores, which are divided among the job's local processes."""
    from joblib import cpu_count

    return max(1, cpu_count() // local_process_count())


def shorten_busy_waiting() -> None:
    """Reduce OpenMP's spin-waiting, unless the user has configured it. Call it before importing torch.

    On a busy machine, torch's threads would otherwise spin while the thread that they wait for has no core, and a
    step would take many times as long.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def memory_bytes() -> int:
    """Return this process's share of the RAM, in bytes.

    That is the machine's RAM or the tightest cgroup limit, whichever is smaller, divided among the job's local
    processes.
    """
    return min([psutil.virtual_memory().total, *_cgroup_memory_limits()]) // local_process_count()


def _cgroup_memory_limits() -> list[int]:
    """Return the memory limits, in bytes, that are set on this process's cgroups and on their ancestors."""
    if not _OWN_GROUPS.exists():
        return []
    limits: list[int] = []
    for line in _OWN_GROUPS.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            path = Path(group.lstrip("/"))
            files = (_GROUPS / controller / folder / _LIMIT_FILES[controller] for folder in (path, *path.parents))
            limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()) != "max"]
    return limits
