"""Layers that backbones share."""

from torch import Tensor, nn


def as_images(video: Tensor) -> Tensor:
    """(B, C, T, H, W) as (B * T, C, H, W). With channels last, nothing is copied."""
    return video.movedim(1, -1).flatten(0, 1).movedim(-1, 1)


def as_video(images: Tensor, clips: int) -> Tensor:
    return images.movedim(1, -1).unflatten(0, (clips, -1)).movedim(-1, 1)


class PerFrame(nn.Sequential):
    """Applies its layers to each frame of a video."""

    def forward(self, video: Tensor) -> Tensor:
        return as_video(super().forward(as_images(video)), video.shape[0])


class Residual(nn.Sequential):
    def forward(self, video: Tensor) -> Tensor:
        return video + super().forward(video)


def in_space(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    """Convolution, BatchNorm and ReLU within each frame."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    return PerFrame(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def in_time(channels: int) -> nn.Module:
    """Convolution, BatchNorm and ReLU over three neighbouring frames."""
    convolution = nn.Conv3d(channels, channels, (3, 1, 1), padding=(1, 0, 0), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(channels), nn.ReLU(inplace=True))
