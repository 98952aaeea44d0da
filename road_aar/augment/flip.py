"""The horizontal flip, which also mirrors the road topology in the labels (section 3.3 of the paper)."""

from torch import Tensor

from road_aar.augment.targets import Targets
from road_aar.labels.space import NO_EGO, LabelSpace
from road_aar.runtime.devices import upload


def flip(frames: Tensor, targets: Targets, row: int, label_space: LabelSpace) -> None:
    """Mirror clip `row` of a batch of frames, (B, T, H, W, 3), left to right in place, with its masks and labels."""
    frames[row] = frames[row].flip(2)
    flip_targets(targets, row, label_space)


def flip_targets(targets: Targets, row: int, label_space: LabelSpace) -> None:
    """Mirror the masks, activity labels and ego label of clip `row` of a batch, in place.

    All labels are mirrored before a branch selects its own classes, so a branch need not contain the mirror image of
    each of its classes. If a dataset does not label a class, then that class's mirror image is unlabelled in the
    flipped clip.
    """
    for masks in (targets.background, targets.known):
        masks[row] = masks[row].flip(2)
    assert label_space.mirror_columns is not None  # a label space without a mirror image is never flipped
    columns = upload(label_space.mirror_columns, targets.ego.device)
    for labels in (targets.activities, targets.labelled):
        if labels is not None:
            labels[row] = labels[row].index_select(0, columns)
    # NO_EGO is -1, so it indexes the last entry and maps to itself.
    ego_mirror = upload([*label_space.ego_mirror, NO_EGO], targets.ego.device)
    targets.ego[row] = ego_mirror.take(targets.ego[row])
