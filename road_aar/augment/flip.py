"""The horizontal flip, with the road topology flipped too (section 3.3 of the paper)."""

import torch
from torch import Tensor

from road_aar.augment.targets import Targets
from road_aar.labels.space import NO_EGO, LabelSpace


def flip(frames: Tensor, targets: Targets, clip: int, label_space: LabelSpace) -> None:
    """Mirror one clip of frames, (B, T, H, W, 3), with its masks and labels."""
    frames[clip] = frames[clip].flip(2)
    flip_targets(targets, clip, label_space)


def flip_targets(targets: Targets, clip: int, label_space: LabelSpace) -> None:
    """Mirror one clip's masks and labels.

    All labels are mirrored before a branch takes its own, so a branch need not be closed under the flip.
    Where a dataset does not label a class, its mirror image is unknown in the flipped clip.
    """
    for masks in (targets.background, targets.known):
        masks[clip] = masks[clip].flip(2)
    for labels in (targets.activities, targets.labelled):
        if labels is not None:
            labels[clip] = labels[clip, label_space.mirror_columns]
    ego_mirror = torch.tensor([*label_space.ego_mirror, NO_EGO], device=targets.ego.device)
    targets.ego[clip] = ego_mirror.take(targets.ego[clip])
