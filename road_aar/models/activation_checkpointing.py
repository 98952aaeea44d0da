"""Activation checkpointing: trading a second forward pass for memory, with the same result."""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from road_aar.models.convolutions import timing
from road_aar.runtime import devices, distributed


class Blocks(nn.Sequential):
    """Layers in order. With `recompute`, only each one's input is kept for the backward pass."""

    recompute = False

    def forward(self, values: Tensor) -> Tensor:
        if not (self.recompute and torch.is_grad_enabled()):
            return super().forward(values)
        for block in self:
            values = checkpoint(block, values, use_reentrant=False, context_fn=partial(_contexts, block))
        return values


def _contexts(block: nn.Module) -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    return nullcontext(), statistics_held(block.modules())


@contextmanager
def statistics_held(modules: Iterable[nn.Module]) -> Iterator[None]:
    """BatchNorm still normalises by the batch, but does not count that batch a second time."""
    norms = [(norm, norm.momentum, norm.num_batches_tracked) for norm in modules if isinstance(norm, _BatchNorm)]
    for norm, _, count in norms:
        norm.momentum, norm.num_batches_tracked = 0.0, None if count is None else count.clone()
    try:
        yield
    finally:
        for norm, momentum, count in norms:
            norm.momentum, norm.num_batches_tracked = momentum, count


def needs_recompute(model: nn.Module, sample: Tensor, batch_size: float, precision: str) -> bool:
    """Whether the activations of a global batch of inputs like `sample`'s would fill over half of a device's memory."""
    with devices.autocast(precision, sample.device), timing.paused():
        needed = kept_bytes(model, sample) / len(sample) * math.ceil(batch_size / distributed.count())
    return any(distributed.on_each(lambda: needed > devices.memory_bytes(sample.device) / 2))


def kept_bytes(model: nn.Module, *inputs: Tensor) -> int:
    """The activations that a forward pass would keep for the backward pass. None is kept while they are counted."""
    total = 0

    def count(tensor: Tensor) -> None:
        nonlocal total
        # A tensor that two operations keep is counted twice, which errs on the safe side.
        total += 0 if isinstance(tensor, nn.Parameter) else tensor.nbytes

    with torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing), statistics_held(model.modules()):
        model(*inputs)
    return total
