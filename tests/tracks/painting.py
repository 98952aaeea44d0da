"""Videos in which road users are rectangles of pure colours, seen by a pinhole camera that waits at a junction."""

import cv2
import numpy as np
import torch

RED, GREEN, BLUE = 0, 1, 2  # a car, a two-wheeler and a pedestrian: the colour's channel is the detection's kind
_METRES = {RED: (4.4, 1.5), GREEN: (1.9, 1.65), BLUE: (0.6, 1.7)}  # across and high
_CAMERA_HEIGHT, _FOCAL = 1.6, 0.6


def box(kind, right, ahead, width):
    """Left, top, right and bottom in a frame that is half as high as wide."""
    (across, high), scale = _METRES[kind], _FOCAL * width / ahead
    sides = np.array([right - across / 2, _CAMERA_HEIGHT - high, right + across / 2, _CAMERA_HEIGHT])
    return (sides * scale + [width / 2, width / 4] * 2).clip(0, [width, width / 2] * 2)


def crossing_car(time):
    """From the left road to the right one, in the near lane."""
    return RED, -16 + 6 * time, 14


def walker(time):
    """Across the ego's road, to the left."""
    return BLUE, 4 - 1.4 * time, 6


def paint(agents, seconds=6, rate=10, width=512):
    scenery = np.random.default_rng(0).integers(60, 180, (16, 32, 1), np.uint8).repeat(3, 2)
    frames = np.stack([cv2.resize(scenery, (width, width // 2), interpolation=cv2.INTER_NEAREST)] * (seconds * rate))
    for number, frame in enumerate(frames):
        for kind, right, ahead in (agent(number / rate) for agent in agents):
            left, top, right, bottom = box(kind, right, ahead, width).round().astype(int)
            frame[top:bottom, left:right] = 255 * np.eye(3)[kind]
    return frames


def rectangles_in(frame):
    """Their boxes, scores and kinds."""
    rows = []
    for kind, colour in enumerate(255 * np.eye(3)):
        _, _, found, _ = cv2.connectedComponentsWithStats(cv2.inRange(frame, colour - 70, colour + 70))
        rows += [(left, top, left + wide, top + high, 0.99, kind) for left, top, wide, high, _ in found[1:].tolist()]
    table = torch.tensor(rows).reshape(-1, 6)
    return table[:, :4], table[:, 4], table[:, 5]
