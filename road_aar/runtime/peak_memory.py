"""Measures the peak memory of tensors. It also works with fake tensors, which allocate no real memory."""

import weakref
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class PeakMemory(TorchDispatchMode):
    """A context manager that tracks the memory of the tensors that torch operations return inside it.

    `held` is the number of bytes that are alive now, and `peak` is the largest value that `held` has reached.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}
        self.held = self.peak = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run one torch operation, add its results' new storages to the count, and return its result."""
        result = function(*args, **(kwargs or {}))
        for storage in (leaf.untyped_storage() for leaf in tree_leaves(result) if torch.is_tensor(leaf)):
            if id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.held += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage))
        self.peak = max(self.peak, self.held)
        return result

    def _release(self, key: int) -> None:
        """Subtract a freed storage from the count. `key` is the storage's `id`."""
        self.held -= self.sizes.pop(key)
