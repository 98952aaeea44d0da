"""Shares tasks between independent processes, such as those of a Slurm array, through file locks in a folder."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from road_aar.runtime import distributed
from road_aar.storage.fingerprints import fingerprint


def do_free_tasks(tasks: Mapping[str, Callable[[], object]], folder: Path) -> None:
    """Run, in order, each task whose lock in `folder` is free, and skip those that another process is running.

    Completion is not recorded, so a task that is done already must return at once.
    """
    for name, task in tasks.items():
        with task_lock(name, folder, wait=False) as is_ours:
            if is_ours:
                task()


@contextmanager
def task_lock(name: str, folder: Path, *, wait: bool) -> Iterator[bool]:
    """Hold the file lock of the task `name` for the duration of the block, and yield whether it was acquired.

    With `wait`, it blocks until the lock is free. The ranks of one torchrun job take the lock together. The system
    releases a lock when its holder dies, so the task of a killed process is free again.
    """

    def acquire() -> bool:
        """Try to take the lock, and return whether that succeeded."""
        try:
            held.enter_context(FileLock(folder / ".locks" / fingerprint(name)).acquire(blocking=wait))
        except Timeout:
            return False
        return True

    with ExitStack() as held:
        yield distributed.on_main(acquire)
