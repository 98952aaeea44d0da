"""A small backbone that learns from scratch in minutes on a CPU. It serves the demo and the tests."""

import torch
from torch import Tensor, nn

from road_aar.models.backbones.base import Backbone, Shape
from road_aar.models.backbones.layers import PerFrame, Residual, spatial_block, temporal_block


class Tiny(Backbone):
    """A small convolutional backbone that has no pretrained weights, and accepts video of any shape."""

    channels = 96
    stride = (2, 16, 16)

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        stem = PerFrame(nn.Conv2d(3, 32, 4, 4, bias=False))
        self.stages = nn.Sequential(
            nn.Sequential(
                stem, Motion(), PerFrame(nn.BatchNorm2d(32), nn.ReLU(inplace=True)), spatial_block(32, 48, 3, 2)
            ),
            nn.Sequential(JoinPairs(), spatial_block(96, 64, 1), Residual(spatial_block(64, 64, 3))),
            nn.Sequential(spatial_block(64, 96, 3, 2), Residual(temporal_block(96))),
            nn.Sequential(Residual(spatial_block(96, 96, 3)), Residual(temporal_block(96))),
        )


class Motion(nn.Module):
    """A layer that replaces the second half of the channels with their difference from the previous frame."""

    def forward(self, video: Tensor) -> Tensor:
        """Return `video`, (B, C, T, H, W), with the previous frame subtracted from the second half of its channels."""
        frames = video.movedim(1, -1)
        is_motion_channel = torch.arange(frames.shape[-1], device=video.device) >= frames.shape[-1] // 2
        previous = torch.cat([frames[:, :1], frames[:, :-1]], 1)
        return torch.addcmul(frames, previous, is_motion_channel.to(frames.dtype), value=-1).movedim(-1, 1)


class JoinPairs(nn.Module):
    """A layer that halves the number of frames by concatenating each pair of frames along the channels."""

    def forward(self, video: Tensor) -> Tensor:
        """Turn (B, C, T, H, W) into (B, 2 * C, ceil(T / 2), H, W). An odd last frame is paired with itself."""
        frames = video.movedim(1, -1)
        if frames.shape[1] % 2:
            frames = torch.cat([frames, frames[:, -1:]], 1)
        return torch.cat(frames.unflatten(1, (-1, 2)).unbind(2), -1).movedim(-1, 1)
