"""Building a model without drawing random weights, when stored weights are about to replace all of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = {Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_}


class SkipRandomInitialization(TorchFunctionMode):
    """Inside this block, parameters that would get random values stay unset. For a ViT-L, that saves seconds.

    Other tensors are filled as usual, since a saved model may not hold them.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _RANDOM_FILLS and isinstance(target := args[0] if args else kwargs["tensor"], nn.Parameter):
            return target
        return func(*args, **kwargs)
