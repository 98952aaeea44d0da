"""Which samples each step of a run takes.

Every random choice follows from the seed, the epoch and the sample. So a run resumes exactly with no
generator state to store, and its batches do not depend on the number of workers or processes.
"""

from collections.abc import Sequence

import numpy as np

from road_aar.config.base import LoopConfig
from road_aar.errors import UserError
from road_aar.runtime import distributed


class Order:
    def __init__(self, ids: Sequence[str], settings: LoopConfig) -> None:
        self.ids, self.seed = ids, settings.seed
        self.size = min(settings.batch_size, len(ids))
        # As in Action-slot's code, an epoch's incomplete last batch is dropped.
        self.steps_per_epoch = len(ids) // self.size
        if self.size < distributed.count():
            raise UserError(
                f"A batch of {self.size} clips cannot be shared by {distributed.count()} processes. "
                "Start fewer, or train the members as separate jobs with `run --member`."
            )

    def indices(self, step: int) -> list[int]:
        """The samples of the whole batch."""
        epoch, position = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.ids))
        return order[position * self.size : (position + 1) * self.size].tolist()

    def own(self, step: int) -> list[int]:
        """This process's share of them."""
        return self.indices(step)[distributed.rank() :: distributed.count()]
