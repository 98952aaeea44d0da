"""Reads batches in background threads, ahead of the model that consumes them.

Decoding releases the GIL, so threads can use all cores. Unlike worker processes, they need no shared memory and no
`if __name__ == "__main__"` guard in the user's script.
"""

from collections.abc import Callable, Generator, Iterable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import batched
from typing import cast

import torch
from torch.utils._pytree import tree_map_only

from road_aar.runtime import distributed, resources
from road_aar.runtime.progress import progress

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


def in_turns[Block: Sized, Item, Result](
    blocks: Sequence[Block],
    read: Callable[[Block], Item],
    score: Callable[[Block, Item], Result],
    device: torch.device,
    item_bytes: int,
    description: str,
) -> Generator[tuple[Block, Result]]:
    """Read and score blocks of clips across all ranks, and yield `(block, result)` in order on every rank.

    The blocks are dealt to the ranks round-robin. Each rank prefetches its blocks with `read` and passes them to
    `score`, and the results are gathered after each round. `description` labels the progress bar.
    """
    local_blocks = blocks[distributed.rank() :: distributed.count()]
    with (
        closing(load_ahead(read, local_blocks, device, item_bytes)) as items,
        progress(description, sum(map(len, blocks)), "clip") as bar,
    ):
        results = map(score, local_blocks, items, strict=True)
        for round_blocks in batched(blocks, distributed.count(), strict=False):
            for block, result in zip(round_blocks, distributed.on_each(lambda: next(results, None)), strict=False):
                bar.update(len(block))
                yield block, cast(Result, result)


def worker_count(device: torch.device, item_bytes: int) -> int:
    """Return how many reader threads to use for items of about `item_bytes` each, given the cores and the memory.

    A model on the CPU needs nearly all cores for itself, whereas a model on a GPU needs them to decode its input.
    """
    cores = resources.cores()
    wanted = cores // 8 if device.type == "cpu" else cores - 1
    # A worker holds up to three copies of its item: the decoded frames, the stacked ones and the pinned ones.
    affordable = int(_MEMORY_SHARE * resources.memory_bytes()) // (3 * item_bytes)
    return max(1, min(MAX_WORKERS, wanted, affordable))
