"""The horizontal flip, with the road topology flipped too (section 3.3 of the paper)."""

import torch
from torch import Tensor

from road_aar.augment.targets import Targets
from road_aar.labels.atomic_activities import EGO_MIRROR, MIRROR, NO_EGO


def flip(frames: Tensor, targets: Targets, clip: int) -> None:
    """Mirror one clip of frames, (B, T, H, W, 3), with its masks and labels.

    All 64 labels are mirrored before a branch takes its own, so a branch need not be closed under the flip.
    Where a dataset does not label a class, its mirror image is unknown in the flipped clip.
    """
    frames[clip] = frames[clip].flip(2)
    for masks in (targets.background, targets.known):
        masks[clip] = masks[clip].flip(2)
    for labels in (targets.activities, targets.labelled):
        if labels is not None:
            labels[clip] = labels[clip, MIRROR]
    targets.ego[clip] = torch.tensor([*EGO_MIRROR, NO_EGO], device=frames.device).take(targets.ego[clip])
