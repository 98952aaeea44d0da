"""Activation checkpointing, which saves memory by recomputing activations in the backward pass. Results are equal."""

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
    """An `nn.Sequential` with optional activation checkpointing.

    If `recompute` is true, only each block's input is stored, and the backward pass recomputes the block's
    activations.
    """

    recompute = False

    def forward(self, values: Tensor) -> Tensor:
        """Run the blocks in order, checkpointing each one if `recompute` is set and gradients are enabled."""
        if not (self.recompute and torch.is_grad_enabled()):
            return super().forward(values)
        for block in self:
            values = checkpoint(block, values, use_reentrant=False, context_fn=partial(_checkpoint_contexts, block))
        return values


def _checkpoint_contexts(block: nn.Module) -> tuple[AbstractContextManager[None], AbstractContextManager[None]]:
    """Return the contexts in which `checkpoint` runs a block's first forward pass and its recomputation.

    The second one keeps BatchNorm from adding the same batch to its running statistics twice.
    """
    return nullcontext(), frozen_running_statistics(block.modules())


@contextmanager
def frozen_running_statistics(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Keep the BatchNorm layers among `modules` from updating their running statistics inside the `with` block.

    A layer in training mode still normalises with the statistics of the current batch.
    """
    norms = [module for module in modules if isinstance(module, _BatchNorm)]
    momentums = [norm.momentum for norm in norms]
    batch_counts = [norm.num_batches_tracked for norm in norms]
    for norm, count in zip(norms, batch_counts, strict=True):
        norm.momentum = 0.0
        norm.num_batches_tracked = None if count is None else count.clone()
    try:
        yield
    finally:
        for norm, momentum, count in zip(norms, momentums, batch_counts, strict=True):
            norm.momentum, norm.num_batches_tracked = momentum, count


def needs_recompute(model: nn.Module, sample: Tensor, batch_size: float, precision: str) -> bool:
    """Return whether training needs activation checkpointing, because activations would fill over half of a device.

    The estimate runs `model` on `sample`, a small batch of inputs, and scales the result to one rank's share of the
    global `batch_size`. All ranks must call this together, and all get the same answer.
    """
    with devices.autocast(precision, sample.device), timing.paused():
        needed = saved_activation_bytes(model, sample) / len(sample) * math.ceil(batch_size / distributed.count())
    return any(distributed.gather_from_ranks(lambda: needed > devices.memory_bytes(sample.device) / 2))


def saved_activation_bytes(model: nn.Module, *inputs: Tensor) -> int:
    """Run `model` on `inputs`, and return the bytes of activations that autograd would save for the backward pass.

    The activations are counted and then dropped, and BatchNorm's running statistics stay unchanged.
    """
    total = 0

    def add_to_total(tensor: Tensor) -> None:
        nonlocal total
        # A tensor that two operations save is counted twice, which errs on the safe side.
        total += 0 if isinstance(tensor, nn.Parameter) else tensor.nbytes

    with (
        torch.autograd.graph.saved_tensors_hooks(add_to_total, lambda packed: packed),
        frozen_running_statistics(model.modules()),
    ):
        model(*inputs)
    return total
