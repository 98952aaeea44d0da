"""Action-slot's four loss terms, and two additions to its activity term: auxiliary targets and distillation.

Axes: B clips, K the label space's outputs, C the model's own classes, S slots, (T, H, W) the attention grid, M
frames that have a mask.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from road_aar.augment.targets import MASK_EVERY, Targets
from road_aar.errors import UserError
from road_aar.labels.space import NO_EGO

if TYPE_CHECKING:
    from road_aar.models.heads.base import Prediction

TERMS = ("activity", "ego", "absent_attention", "background")
_BELOW_ONE = 1 - 1e-6
_TEMPERATURE = 2


class Losses(NamedTuple):
    """The unweighted loss terms of a batch. The value of each term is its total divided by its count.

    Totals and counts are kept separate so that they can be summed across ranks and micro-batches before the
    division.
    """

    totals: Tensor  # (terms,)
    counts: Tensor  # (terms,)


def action_slot_losses(
    prediction: Prediction,
    targets: Targets,
    class_columns: Tensor,
    *,
    frames: int,
    positive_weight: float = 10.0,
    enlarge: bool = True,
    auxiliary: float = 0.0,
    groups: Tensor | None = None,
    teacher: float = 0.0,
) -> Losses:
    """Return the totals and counts of Action-slot's four unweighted loss terms, in the order of `TERMS`.

    A branch keeps the slots of all classes but supervises only its own. Most clips contain none of a narrow branch's
    activities. If its slots were the only ones, the two attention terms would push every slot off the road, although
    the softmax must assign the road to some slot. The other classes' slots are free to take it.

    Args:
        class_columns: (C,) the indices of the model's own classes among the K outputs.
        frames: the number of frames in the input window.
        positive_weight: the weight of positive labels relative to negative ones in the activity term.
        enlarge: upsample the attention to the masks' size before computing its losses, as the official code does.
            Otherwise they are computed on the attention's own grid.
        auxiliary: the weight, within the activity term, of the loss on auxiliary targets.
        groups: (groups, K) bool. Each auxiliary target is whether any class of one group occurs in the clip.
        teacher: the share of the activity term that distils `targets.teacher`. Unlabelled entries use only the
            teacher's loss.
    """
    labels, labelled = _labels_and_mask(targets, class_columns)
    activity = activity_loss(
        prediction.activities,
        targets,
        class_columns,
        positive_weight=positive_weight,
        auxiliary=auxiliary,
        groups=groups,
        teacher=teacher,
    )
    ego = torch.zeros_like(labels[:, 0])
    if prediction.ego is not None:
        ego = F.cross_entropy(prediction.ego, targets.ego, ignore_index=NO_EGO, reduction="none")
    assert prediction.attention is not None
    absent = (1 - labels) * labelled
    no_free_slot = absent.sum(1) == prediction.activities.shape[1]
    size = targets.background.shape[-2:] if enlarge else prediction.attention.shape[-2:]
    terms = (
        activity,
        _total_and_count(ego, targets.ego != NO_EGO),
        _absent_attention_loss(prediction.attention.index_select(1, class_columns), absent, size),
        _background_loss(prediction.attention[:, -1], targets, no_free_slot, frames, size),
    )
    return Losses(*map(torch.stack, zip(*terms, strict=True)))


def activity_loss(
    logits: Tensor,
    targets: Targets,
    class_columns: Tensor,
    *,
    positive_weight: float,
    auxiliary: float = 0.0,
    groups: Tensor | None = None,
    teacher: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Return the total and the count of the activity term: weighted binary cross-entropy on `logits`, (B, K).

    Any head can use it. Only the classes in `class_columns` contribute. The options, which add auxiliary targets and
    distillation, are described in `action_slot_losses`.
    """
    logits, (labels, labelled) = logits[:, class_columns], _labels_and_mask(targets, class_columns)
    activity = labels * positive_weight * F.softplus(-logits) + (1 - labels) * F.softplus(logits)
    if auxiliary and groups is not None:
        activity = activity + auxiliary * _auxiliary_loss(logits, labels, labelled, groups[:, class_columns])[:, None]
    activity, counted = activity * labelled, labelled
    if targets.teacher is not None:
        # The teachers' scores already reflect `positive_weight`. Here it only keeps the two losses on a similar scale.
        distillation = positive_weight**0.5 * _distillation_loss(logits, targets.teacher[:, class_columns])
        activity, counted = torch.lerp(distillation, activity, (1 - teacher) * labelled), torch.ones_like(labels)
    return _total_and_count(activity, counted)


def plugin_loss(name: str, losses: Tensor, targets: Targets, class_columns: Tensor) -> tuple[Tensor, Tensor]:
    """Reduce the unreduced losses that the plug-in `name` returned to a total and a count.

    `losses` must have the shape (B,) or (B, K), or `UserError` is raised. With (B, K), only the labelled entries of
    the classes in `class_columns` contribute.
    """
    shape = tuple(targets.activities.shape)
    if not isinstance(losses, Tensor) or losses.shape not in (shape, shape[:1]):
        raise UserError(
            f"The loss {name} must give a tensor with a value for each clip, {shape[:1]}, or for each clip and class, "
            f"{shape}. Do not average it: training takes the mean over the whole batch."
        )
    if losses.ndim == 1:
        return _total_and_count(losses, torch.ones_like(losses))
    return _total_and_count(losses[:, class_columns], _labels_and_mask(targets, class_columns)[1])


def _labels_and_mask(targets: Targets, class_columns: Tensor) -> tuple[Tensor, Tensor]:
    """Return the labels of the classes in `class_columns`, and a mask of the known ones, both (B, C) of 0.0 and 1.0."""
    labels = targets.activities[:, class_columns].float()
    return labels, torch.ones_like(labels) if targets.labelled is None else targets.labelled[:, class_columns].float()


def _distillation_loss(logits: Tensor, teacher_scores: Tensor) -> Tensor:
    """Return the element-wise distillation loss between a student's `logits` and the teachers' probabilities.

    It is binary cross-entropy at a temperature (Hinton et al., https://arxiv.org/abs/1503.02531). The temperature
    brings out how the teachers rank the clips that they are confident about.
    """
    softened = (teacher_scores.logit() / _TEMPERATURE).sigmoid()
    return _TEMPERATURE * F.binary_cross_entropy_with_logits(logits / _TEMPERATURE, softened, reduction="none")


def _auxiliary_loss(logits: Tensor, labels: Tensor, labelled: Tensor, groups: Tensor) -> Tensor:
    """Return each clip's auxiliary loss, (B,): binary cross-entropy on whether any class of each group occurs.

    `groups` is (groups, C) bool, with one group for each route, each kind of agent, single agents, and groups of
    agents. A group's logit is the logsumexp of its labelled classes' logits.
    """
    members = groups & labelled[:, None].bool()
    pooled = logits[:, None].masked_fill(~members, -1e4).logsumexp(-1)
    return F.binary_cross_entropy_with_logits(pooled, (labels[:, None] * members).amax(-1), reduction="none").mean(1)


def _total_and_count(losses: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weighted sum of `losses` and the sum of `weights`, which are a loss term's total and count."""
    return (losses * weights).sum(), weights.sum(dtype=torch.float32)


def _resized(maps: Tensor, size: torch.Size) -> Tensor:
    """Resize the last two axes of `maps` to `size` by bilinear interpolation.

    It is written as two matrix products, which are several times faster than `interpolate`.
    """
    if maps.shape[-2:] == size:
        return maps
    row_weights, column_weights = (
        F.interpolate(torch.eye(old, device=maps.device)[None], new, mode="linear")[0]
        for old, new in zip(maps.shape[-2:], size, strict=True)
    )
    return (maps.mT.reshape(-1, len(row_weights)) @ row_weights).view(
        *maps.shape[:-2], len(column_weights), -1
    ).mT @ column_weights


def _absent_attention_loss(attention: Tensor, absent: Tensor, size: torch.Size) -> tuple[Tensor, Tensor]:
    """Return the total and the count of the loss that pushes the attention of absent classes towards 0.

    The loss is binary cross-entropy against 0 on `attention`, (B, C, T, H, W), after resizing it to `size`.
    `absent`, (B, C), is 1 for the classes that are labelled as not occurring.
    """
    # Interpolation commutes with 1 - x, so 1 - x is computed on the small maps, and only the logarithm on the large.
    losses = -_resized(1 - _BELOW_ONE * attention.flatten(0, 1), size).log().mean((1, 2, 3))
    return _total_and_count(losses, absent.flatten())


def _background_loss(
    attention: Tensor, targets: Targets, no_free_slot: Tensor, frames: int, size: torch.Size
) -> tuple[Tensor, Tensor]:
    """Return the total and the count of the loss that makes the background slot attend to the background masks.

    The loss is binary cross-entropy between the slot's `attention`, (B, T, H, W), and the masks, both resized to
    `size`. `no_free_slot`, (B,), marks the clips in which every class slot is supervised as absent.
    """
    steps = torch.arange(0, frames, MASK_EVERY, device=attention.device) * attention.shape[1] // frames
    maps = _resized(attention[:, steps], size).clamp(1e-8, _BELOW_ONE)
    background, known = (
        F.adaptive_avg_pool2d(mask, (size[0], size[1])) for mask in (targets.background, targets.known)
    )
    # If every class slot is pushed off the road, only the background slot can take it. So in such a clip, the slot is
    # not penalised for attending outside the background mask.
    known = torch.where(no_free_slot[:, None, None, None], known * background, known)
    return _total_and_count(-(background * maps.log() + (1 - background) * torch.log1p(-maps)), known)
