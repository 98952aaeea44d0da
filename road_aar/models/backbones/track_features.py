"""What the track model reads from a track table: features of each step of a track, and of each pair of tracks.

Axes: B clips, N tracks, T steps.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from road_aar.tracks.detections import BOTTOM, COLOUR, HEIGHT, KIND, KINDS, SCORE, WIDTH, X
from road_aar.tracks.track_table import STEPS

STEP_FEATURES, PAIR_FEATURES = 25, 8


def mirrored(tables: Tensor) -> Tensor:
    """The track tables of the mirrored video. The camera's shift is in the column of X."""
    return torch.cat([-tables[..., : X + 1], tables[..., X + 1 :]], -1)


def step_features(boxes: Tensor, camera: Tensor) -> tuple[Tensor, Tensor]:
    """(B, N, T, features), and their mean over the steps that have a detection.

    A box's offset over its height is its sideways distance, and one over its height its depth, both in agent heights.
    Neither needs a calibrated camera. A step without a detection repeats the nearest that has one.
    """
    present, order = boxes[..., SCORE] > 0, torch.arange(STEPS, device=boxes.device)
    before = torch.where(present, order, -99).cummax(2).values
    after = torch.where(present, order, 99).flip(2).cummin(2).values.flip(2)
    nearest = torch.where(order - before <= after - order, before, after).clamp(0, STEPS - 1)
    with_camera = torch.cat([boxes[..., : KIND + 1], camera[:, None].expand(*boxes.shape[:3], 2)], 3)
    filled = with_camera.gather(2, nearest[..., None].expand_as(with_camera))
    x, bottom, width, height = (filled[..., each] for each in (X, BOTTOM, WIDTH, HEIGHT))
    height, shift, zoom = height.clamp(min=2e-3), filled[..., -2], filled[..., -1]
    weights = (present / present.sum(2, keepdim=True).clamp(min=1))[..., None]
    steady = x - shift  # where it would be if the camera had not turned
    moving = torch.stack(
        [x / height / 3, steady / height / 3, 0.15 / height, 3 * height.log() - 3 * zoom, 5 * steady], 3
    )
    change = moving - (weights * moving).sum(2, keepdim=True)
    step = 4 * torch.diff(moving[..., [0, 2, 4]], dim=2, prepend=moving[:, :, :1, [0, 2, 4]])
    at_edge = x.abs() + width / 2 > 0.49
    plain = [
        present,
        2 * boxes[..., SCORE] - 1,
        3 * x,
        8 * bottom,
        height.log() + 3,
        (width.clamp(min=1e-3) / height).log(),
        at_edge,
        bottom / height,
    ]
    ego = 4 * camera[:, None].expand(*boxes.shape[:3], 2)
    kinds = F.one_hot(filled[..., KIND].long(), len(KINDS))
    features = torch.cat([torch.stack(plain, 3), kinds, torch.cat([moving[..., :3], change, step, ego], 3).asinh()], 3)
    return features, (weights * features).sum(2)


def pair_features(boxes: Tensor, camera: Tensor) -> Tensor:
    """(B, N, N, features): evidence on whether two tracks are two agents, doubles of one, or the pieces of one."""
    present = (boxes[..., SCORE] > 0).float()
    steady, log_height = boxes[..., X] - camera[:, None, :, 0], boxes[..., HEIGHT].clamp(min=2e-3).log()
    length, together = present.sum(2).clamp(min=1), present @ present.mT

    def differences(later: Tensor, earlier: Tensor) -> Tensor:
        return later[:, None] - earlier[:, :, None]

    def mean(values: Tensor) -> Tensor:
        return (present * values).sum(2) / length

    def at(values: Tensor, step: Tensor) -> Tensor:
        return values.gather(2, step[..., None])[..., 0]

    height = mean(log_height)
    size = (height[:, None] / 2 + height[:, :, None] / 2).exp()
    squares = (present * steady**2) @ present.mT - (present * steady) @ (present * steady).mT
    apart = ((squares + squares.mT).clamp(min=0) / together.clamp(min=1)).sqrt()  # while both are seen
    # From the end of one track, at its mean speed, to the start of the other.
    first, last = present.argmax(2), STEPS - 1 - present.flip(2).argmax(2)
    gap, start, end = differences(first, last).float(), at(steady, first), at(steady, last)
    miss = differences(start, end) - gap * ((end - start) / (last - first).clamp(min=1))[..., None]
    growth = differences(at(log_height, first), at(log_height, last))
    follows = torch.stack([gap.asinh() / 2, (miss.abs() / size).log1p(), growth.abs()], 3)
    follows = torch.where((gap >= gap.mT)[..., None], follows, follows.transpose(1, 2))
    colours = sum(differences(mean(each), mean(each)) ** 2 for each in boxes[..., COLOUR].unbind(3))
    features = [
        together.clamp(max=3) / 3,
        together / length[:, None],
        (2 * apart / size).log1p(),
        differences(height, height).abs(),
        (100 * torch.as_tensor(colours)).log1p() / 2,
    ]
    return torch.cat([torch.stack(features, 3), follows], 3)
