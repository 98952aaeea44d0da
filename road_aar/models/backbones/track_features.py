"""Computes the track model's inputs from track tables: features of each step of a track, and of each pair of tracks.

Axes: B clips, N tracks, T steps. `boxes`, (B, N, T, columns), holds the tracks' detections. `camera`, (B, T, 2),
holds the camera's horizontal shift and log zoom since the first frame.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from road_aar.tracks.detections import BOTTOM, COLOUR, HEIGHT, KIND, KINDS, SCORE, WIDTH, X
from road_aar.tracks.track_table import STEPS

STEP_FEATURES, PAIR_FEATURES = 25, 8


def mirrored(tables: Tensor) -> Tensor:
    """Return the track tables, (..., columns), that the horizontally mirrored video would give.

    Negating the X column also mirrors the camera's shift, which is stored in that column.
    """
    return torch.cat([-tables[..., : X + 1], tables[..., X + 1 :]], -1)


def step_features(boxes: Tensor, camera: Tensor) -> tuple[Tensor, Tensor]:
    """Return the features of every step of every track, and each track's mean over the steps that have a detection.

    `boxes` is (B, N, T, columns) and `camera` is (B, T, 2). The results are (B, N, T, STEP_FEATURES) and (B, N,
    STEP_FEATURES).

    A box's horizontal offset divided by its height gives the agent's sideways distance, and the inverse of its
    height gives its depth, both measured in agent heights. Neither needs a calibrated camera. A step without a
    detection repeats the box of the nearest step that has one.
    """
    present, step_index = boxes[..., SCORE] > 0, torch.arange(STEPS, device=boxes.device)
    before = torch.where(present, step_index, -99).cummax(2).values
    after = torch.where(present, step_index, 99).flip(2).cummin(2).values.flip(2)
    nearest = torch.where(step_index - before <= after - step_index, before, after).clamp(0, STEPS - 1)
    with_camera = torch.cat([boxes[..., : KIND + 1], camera[:, None].expand(*boxes.shape[:3], 2)], 3)
    filled = with_camera.gather(2, nearest[..., None].expand_as(with_camera))
    x, bottom, width, height = (filled[..., each] for each in (X, BOTTOM, WIDTH, HEIGHT))
    height, shift, zoom = height.clamp(min=2e-3), filled[..., -2], filled[..., -1]
    weights = (present / present.sum(2, keepdim=True).clamp(min=1))[..., None]
    stabilized_x = x - shift  # where the box would be if the camera had not turned
    position = torch.stack(
        [x / height / 3, stabilized_x / height / 3, 0.15 / height, 3 * height.log() - 3 * zoom, 5 * stabilized_x], 3
    )
    deviation = position - (weights * position).sum(2, keepdim=True)
    velocity = 4 * torch.diff(position[..., [0, 2, 4]], dim=2, prepend=position[:, :, :1, [0, 2, 4]])
    at_edge = x.abs() + width / 2 > 0.49
    box_features = [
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
    features = torch.cat(
        [torch.stack(box_features, 3), kinds, torch.cat([position[..., :3], deviation, velocity, ego], 3).asinh()], 3
    )
    return features, (weights * features).sum(2)


def pair_features(boxes: Tensor, camera: Tensor) -> Tensor:
    """Return features for every pair of tracks, (B, N, N, PAIR_FEATURES).

    They help the model tell whether two tracks are separate agents, duplicates of one agent, or fragments of one
    track. They measure the tracks' overlap in time, their distance, their differences in size and colour, and how
    well one continues the other. `boxes` is (B, N, T, columns) and `camera` is (B, T, 2).
    """
    present = (boxes[..., SCORE] > 0).float()
    stabilized_x, log_height = boxes[..., X] - camera[:, None, :, 0], boxes[..., HEIGHT].clamp(min=2e-3).log()
    length, shared_steps = present.sum(2).clamp(min=1), present @ present.mT

    def differences(later: Tensor, earlier: Tensor) -> Tensor:
        """Return all pairwise differences, (B, N, N), where entry [b, i, j] is `later[b, j] - earlier[b, i]`."""
        return later[:, None] - earlier[:, :, None]

    def mean(values: Tensor) -> Tensor:
        """Average `values`, (B, N, T), over the steps at which each track has a detection, giving (B, N)."""
        return (present * values).sum(2) / length

    def at(values: Tensor, step: Tensor) -> Tensor:
        """Pick each track's value from `values`, (B, N, T), at that track's `step`, (B, N)."""
        return values.gather(2, step[..., None])[..., 0]

    height = mean(log_height)
    size = (height[:, None] / 2 + height[:, :, None] / 2).exp()
    squares = (present * stabilized_x**2) @ present.mT - (present * stabilized_x) @ (present * stabilized_x).mT
    # This is the root-mean-square horizontal distance over the steps at which both tracks have a detection.
    distance = ((squares + squares.mT).clamp(min=0) / shared_steps.clamp(min=1)).sqrt()
    # Extrapolate one track from its end at its mean speed, and measure by how much it misses the other track's start.
    first, last = present.argmax(2), STEPS - 1 - present.flip(2).argmax(2)
    gap, start, end = differences(first, last).float(), at(stabilized_x, first), at(stabilized_x, last)
    miss = differences(start, end) - gap * ((end - start) / (last - first).clamp(min=1))[..., None]
    growth = differences(at(log_height, first), at(log_height, last))
    continuation = torch.stack([gap.asinh() / 2, (miss.abs() / size).log1p(), growth.abs()], 3)
    continuation = torch.where((gap >= gap.mT)[..., None], continuation, continuation.transpose(1, 2))
    colours = sum(differences(mean(channel), mean(channel)) ** 2 for channel in boxes[..., COLOUR].unbind(3))
    features = [
        shared_steps.clamp(max=3) / 3,
        shared_steps / length[:, None],
        (2 * distance / size).log1p(),
        differences(height, height).abs(),
        (100 * torch.as_tensor(colours)).log1p() / 2,
    ]
    return torch.cat([torch.stack(features, 3), continuation], 3)
