"""Coordinates the processes (ranks) that `torchrun` or `accelerate launch` starts.

In a single-process run, only `process_group` imports torch.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, cast

from road_aar.errors import UserError
from road_aar.runtime import resources

if TYPE_CHECKING:
    from accelerate import PartialState


# These values hide MPI from Accelerate, which would otherwise join separate jobs into one process group.
_WITHOUT_MPI = dict.fromkeys(("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"), "1")


def count() -> int:
    """Return the number of processes in this job (the world size), which is 1 without a launcher."""
    return int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1


def rank() -> int:
    """Return this process's global rank, which is 0 in a single-process run."""
    return int(os.environ["RANK"]) if count() > 1 else 0


def is_main() -> bool:
    """Return whether this process has rank 0."""
    return rank() == 0


@cache
def process_group() -> PartialState:
    """Join the process group on the first call, and return Accelerate's state, which also holds this rank's device.

    A single-process run needs this only for Accelerate's trackers. The result is a `PartialState` rather than an
    `Accelerator`, because an `Accelerator` sets precision and sharding for the whole program, which may be a user's.
    """
    import torch
    from accelerate import PartialState
    from accelerate.utils import check_cuda_p2p_ib_support, patch_environment

    cuda = torch.cuda.is_available()
    if cuda and (gpus := torch.cuda.device_count()) < (local_processes := resources.local_process_count()):
        raise UserError(f"{local_processes} processes cannot share {gpus} GPUs. Start one process for each GPU.")
    if cuda and not check_cuda_p2p_ib_support():
        # Accelerate refuses to start on some RTX 4000 set-ups without these, and only its own launcher sets them.
        for name in ("NCCL_P2P_DISABLE", "NCCL_IB_DISABLE"):
            os.environ.setdefault(name, "1")
    # The timeout is long because the other ranks wait while rank 0 audits a dataset or downloads weights.
    with patch_environment(**_WITHOUT_MPI, ACCELERATE_USE_DEEPSPEED="false"):
        if count() == 1:
            return PartialState(cpu=not cuda)
        return PartialState(cpu=not cuda, backend="nccl" if cuda else "gloo", timeout=timedelta(hours=2))


def destroy_process_group() -> None:
    """Destroy the process group. Call it only after every rank has succeeded, or NCCL could wait for the others."""
    if count() > 1 and process_group.cache_info().currsize:
        process_group().destroy_process_group()


def gather_from_ranks[T](work: Callable[[], T]) -> list[T]:
    """Run `work` on every rank, and return the list of all ranks' results, in rank order, on every rank.

    All ranks must call this together. If `work` raises a `UserError` on any rank, it is raised on all of them.
    """
    if count() == 1:
        return [work()]
    from accelerate.utils import gather_object

    process_group()
    outcome: T | UserError
    try:
        outcome = work()
    except UserError as error:
        outcome = error
    outcomes = gather_object([outcome])
    for other in outcomes:
        if isinstance(other, UserError):
            other.on_every_process = True
            raise other
    return outcomes


def on_main[T](work: Callable[[], T]) -> T:
    """Run `work` on rank 0 only, and return its result on every rank. All ranks must call this together."""
    return cast(T, gather_from_ranks(lambda: work() if is_main() else None)[0])


def main_first[T](work: Callable[[], T]) -> T:
    """Run `work` on rank 0 first and then on the other ranks, and return this rank's own result.

    Use it for work that downloads a file, so that the other ranks find the file already there.
    """
    results: list[T] = []
    on_main(lambda: results.append(work()))
    return results[0] if results else work()


def follow_parent() -> None:
    """Make this worker process ignore Ctrl-C and SIGTERM, and exit when its parent ends, even if the parent is killed.

    Use it as the initializer of a process pool. The parent is then the only process that handles the signals.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    def exit_when_parent_ends() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_when_parent_ends, daemon=True).start()
