"""Reads batches in background threads, ahead of the model that consumes them.

Decoding releases the GIL, so threads can use all cores. Unlike worker processes, they need no shared memory and no
`if __name__ == "__main__"` guard in the user's script.
"""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils._pytree import tree_map_only

from road_aar.runtime import resources

MAX_WORKERS = 12
_MEMORY_SHARE = 1 / 8  # prefetched items may take at most this share of the process's memory


def load_ahead[Key, Item](
    read: Callable[[Key], Item], keys: Iterable[Key], device: torch.device, item_bytes: int
) -> Generator[Item]:
    """Yield `read(key)` for each key, in order, while background threads read the next few items.

    `item_bytes` is the approximate size of one item, and limits the number of threads. For a GPU, the tensors in
    each item are pinned, so that they can be copied without blocking.
    """

    def read_and_pin(key: Key) -> Item:
        with torch.cuda.device(device):  # a new thread starts on GPU 0
            return tree_map_only(torch.Tensor, torch.Tensor.pin_memory, read(key))

    workers = worker_count(device, item_bytes)
    pool = ThreadPoolExecutor(workers, "road-aar-loader")
    try:
        yield from pool.map(read_and_pin if device.type == "cuda" else read, keys, buffersize=workers + 1)
    finally:
        pool.shutdown(cancel_futures=True)


def worker_count(device: torch.device, item_bytes: int) -> int:
    """Return how many reader threads to use for items of about `item_bytes` each, given the cores and the memory.

    A model on the CPU needs nearly all cores for itself, whereas a model on a GPU needs them to decode its input.
    """
    cores = resources.cores()
    wanted = cores // 8 if device.type == "cpu" else cores - 1
    # A worker holds up to three copies of its item: the decoded frames, the stacked ones and the pinned ones.
    affordable = int(_MEMORY_SHARE * resources.memory_bytes()) // (3 * item_bytes)
    return max(1, min(MAX_WORKERS, wanted, affordable))
