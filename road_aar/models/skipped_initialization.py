"""Skips the random initialisation of a model whose weights are all about to be replaced by stored ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = {Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_}


class SkipRandomInitialization(TorchFunctionMode):
    """A context manager in which parameters are left uninitialised instead of being filled with random values.

    For a ViT-L, that saves seconds. Tensors other than parameters are filled as usual, since a saved model may not
    contain them.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """Call `func`, unless it would fill a parameter with random values. Then return the parameter unchanged."""
        kwargs = kwargs or {}
        if func in _RANDOM_FILLS and isinstance(target := args[0] if args else kwargs["tensor"], nn.Parameter):
            return target
        return func(*args, **kwargs)
