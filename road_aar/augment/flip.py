"""The horizontal flip, with the road topology flipped too (section 3.3 of the paper)."""

from torch import Tensor

from road_aar.augment.targets import Targets
from road_aar.labels.space import NO_EGO, LabelSpace
from road_aar.runtime.devices import upload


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
    assert label_space.mirror_columns is not None  # a label space without a mirror image is never flipped
    columns = upload(label_space.mirror_columns, targets.ego.device)
    for labels in (targets.activities, targets.labelled):
        if labels is not None:
            labels[clip] = labels[clip].index_select(0, columns)
    ego_mirror = upload([*label_space.ego_mirror, NO_EGO], targets.ego.device)
    targets.ego[clip] = ego_mirror.take(targets.ego[clip])
