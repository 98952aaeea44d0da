"""A change to clips before they are scored."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

# Changes the frames, (frames, height, width, 3), of the clip with this id in place.
View = Callable[[str, "Tensor"], None]
