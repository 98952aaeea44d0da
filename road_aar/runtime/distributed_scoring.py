"""Shares the scoring of clips between the ranks of a distributed job."""

from collections.abc import Callable, Generator, Sequence, Sized
from contextlib import closing
from itertools import batched
from typing import cast

import torch

from road_aar.runtime import distributed
from road_aar.runtime.prefetching import load_ahead
from road_aar.runtime.progress import progress


def score_across_ranks[Block: Sized, Item, Result](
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
            for block, result in zip(
                round_blocks, distributed.gather_from_ranks(lambda: next(results, None)), strict=False
            ):
                bar.update(len(block))
                yield block, cast(Result, result)
