"""An exponential moving average of a model's weights. It is what training validates and saves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from road_aar.models.base import Model

_WARM_UP = 10  # the decay at step n is at most (1 + n) / (10 + n), so that the random start is soon forgotten


class MovingAverage:
    """An exponential moving average of a model's trained weights and their BatchNorm statistics.

    The frozen parts are not copied, because a frozen trunk may take gigabytes.
    """

    def __init__(self, model: Model, decay: float) -> None:
        self.decay = decay
        tensors = (each for part in model.trained_parts() for each in part.state_dict(keep_vars=True).values())
        self._live = [each.detach() for each in dict.fromkeys(tensors) if each.is_floating_point()]
        self.tensors = [each.clone() for each in self._live]

    def update(self, step: int) -> None:
        """Move the average toward the model's current weights. `step` counts from 0, and limits the early decay."""
        get_ema_multi_avg_fn(min(self.decay, (1 + step) / (_WARM_UP + step)))(self.tensors, self._live, None)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Load the averaged weights into the model for the duration of the block, and then restore the model's own."""
        originals = [each.clone() for each in self._live]
        torch._foreach_copy_(self._live, self.tensors)
        try:
            yield
        finally:
            torch._foreach_copy_(self._live, originals)

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"tensors": self.tensors}

    def load_state_dict(self, state: dict[str, Sequence[Tensor]]) -> None:
        for tensor, stored in zip(self.tensors, state["tensors"], strict=True):
            tensor.copy_(stored)
