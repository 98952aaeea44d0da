"""The training targets of a batch of clips.

Axes: B clips, K the label space's outputs, M the frames that have a mask.
"""

from dataclasses import dataclass, replace

from torch import Tensor

MASK_EVERY = 4  # the background loss uses the masks of frames 0, 4, 8, ... of a window


@dataclass
class Targets:
    """The labels, background masks and optional teacher scores that the losses compare a batch's predictions with."""

    activities: Tensor  # (B, K) bool
    ego: Tensor  # (B,) int64
    background: Tensor  # (B, M, 32, 96) float32, 1 on background
    known: Tensor  # (B, M, 32, 96) float32, 0 where there is no mask or the frame is covered
    teacher: Tensor | None = None  # (B, K) a teacher ensemble's probabilities for the same augmented clips
    labelled: Tensor | None = None  # (B, K) bool, true where `activities` is known; None means everywhere

    def rows(self, clips: slice) -> Targets:
        """Return the targets of a slice of the batch's clips. The tensors are views, not copies."""
        return replace(self, **{name: tensor[clips] for name, tensor in vars(self).items() if tensor is not None})
