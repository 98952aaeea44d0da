"""Leaving out the edges of a camera's frames, such as a bonnet or a burned-in clock."""

import re
from typing import NamedTuple, Self

from road_aar.errors import UserError

_MAX_SHARE = 0.9  # The largest share of the height, and of the width, that may be cut off.


class Crop(NamedTuple):
    """The share of the upright frame that is cut off at each side, before the frame is scaled for a model."""

    top: float = 0.0
    bottom: float = 0.0
    left: float = 0.0
    right: float = 0.0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse text such as `bottom=20%,top=5%`, or `none`. Raise `UserError` if it is not a valid crop."""
        if text.strip().lower() == "none":
            return cls()
        shares: dict[str, float] = {}
        for part in text.lower().replace(" ", "").split(","):
            match = re.fullmatch(r"(top|bottom|left|right)=(\d{1,2}(?:\.\d+)?)%", part)
            if not match or match[1] in shares:
                raise UserError(
                    f"The crop cannot be {text}. Give top, bottom, left or right, each once and in percent, "
                    "as in bottom=20%,top=5%."
                )
            shares[match[1]] = round(float(match[2]) / 100, 6)
        return cls(**shares).checked()

    def checked(self) -> Self:
        """Return this crop, or raise `UserError` if a share is negative or under a tenth of a side would remain."""
        if not (min(self) >= 0 and self.top + self.bottom <= _MAX_SHARE and self.left + self.right <= _MAX_SHARE):
            raise UserError(f"The crop cannot be {self}. It must leave a tenth of the height and of the width.")
        return self

    def box(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return the (left, top, right, bottom) in pixels of the part of a frame that is kept. It is never empty."""
        left, top = min(width - 1, round(width * self.left)), min(height - 1, round(height * self.top))
        right, bottom = round(width * (1 - self.right)), round(height * (1 - self.bottom))
        return left, top, max(left + 1, right), max(top + 1, bottom)

    def __str__(self) -> str:
        return ",".join(f"{side}={100 * share:g}%" for side, share in self._asdict().items() if share) or "none"


NO_CROP = Crop()
