"""Decoding ahead of the model, in worker processes where there are cores to spare."""

import multiprocessing
import shutil
import traceback
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Generic, TypeVar

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset, get_worker_info

from road_aar import processes, resources
from road_aar.errors import UserError

Key = TypeVar("Key")
Item = TypeVar("Item")
_PREFETCH = 2
_MAX_WORKERS = 12
_SHARED_MEMORY = Path("/dev/shm")


def load_ahead(
    read: Callable[[Key], Item], keys: Iterable[Key], device: torch.device, item_bytes: int
) -> Generator[Item, None, None]:
    """`map(read, keys)`, for items of about `item_bytes`."""
    workers = worker_count(device, item_bytes)
    loader = DataLoader(
        _Reader(read),
        batch_size=None,
        sampler=keys,
        collate_fn=_unchanged,
        num_workers=workers,
        prefetch_factor=_PREFETCH if workers else None,
        worker_init_fn=processes.follow_parent,
        pin_memory=device.type == "cuda",
    )
    try:
        for item in loader:
            if isinstance(item, UserError):
                raise item
            yield item
    except BaseException as error:
        # The traceback would keep the workers alive, and a program that ends with it would wait for them for ever.
        traceback.clear_frames(error.__traceback__)
        raise


def worker_count(device: torch.device, item_bytes: int) -> int:
    """A model on the CPU wants nearly all cores for itself; one on a GPU needs them to keep it fed."""
    start_method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    if device.type == "cpu" and start_method != "fork":
        return 0  # such workers run a user's script again, and would gain it little
    cores = resources.cores()
    workers = min(_MAX_WORKERS, cores // 8 if device.type == "cpu" else cores - 1)
    if _SHARED_MEMORY.is_dir():
        # Workers pass items through shared memory, of which a container often has only 64 MB.
        room = shutil.disk_usage(_SHARED_MEMORY).free // (2 * processes.count())
        workers = min(workers, room // ((_PREFETCH + 1) * item_bytes))
    return workers


class _Reader(Dataset[Item | UserError], Generic[Key, Item]):
    def __init__(self, read: Callable[[Key], Item]) -> None:
        self.read = read

    def __getitem__(self, key: Key) -> Item | UserError:
        try:
            item = self.read(key)
            return _shared(item) if get_worker_info() else item
        except UserError as error:
            return error  # raised in a worker, it would reach the user inside a traceback


def _shared(item: Item) -> Item:
    """The loader would do this in a thread, where a failure loses the item and leaves the parent waiting for ever."""
    try:
        return tree_map_only(torch.Tensor, torch.Tensor.share_memory_, item)
    except RuntimeError as error:
        raise UserError(f"Cannot write to shared memory ({error}). Make room in {_SHARED_MEMORY}.") from error


def _unchanged(item: Item) -> Item:
    return item
