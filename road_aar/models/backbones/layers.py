"""Layers and reshaping functions that several backbones use."""

from torch import Tensor, nn


def as_images(video: Tensor) -> Tensor:
    """Reshape video, (B, C, T, H, W), to images, (B * T, C, H, W). A channels-last input is not copied."""
    return video.movedim(1, -1).flatten(0, 1).movedim(-1, 1)


def as_video(images: Tensor, clips: int) -> Tensor:
    """Reshape images, (B * T, C, H, W), back to video, (B, C, T, H, W), where B is `clips`."""
    return images.movedim(1, -1).unflatten(0, (clips, -1)).movedim(-1, 1)


class PerFrame(nn.Sequential):
    """An `nn.Sequential` of 2-D layers, which it applies to each frame of a video separately."""

    def forward(self, video: Tensor) -> Tensor:
        """Apply the layers to each frame of `video`, (B, C, T, H, W), and return (B, C', T, H', W')."""
        return as_video(super().forward(as_images(video)), video.shape[0])


class Residual(nn.Sequential):
    """An `nn.Sequential` with a skip connection, which adds its input to its layers' output."""

    def forward(self, video: Tensor) -> Tensor:
        """Return `video` plus the result of running the layers on it."""
        return video + super().forward(video)


def spatial_block(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> nn.Module:
    """Build a block that applies a 2-D convolution, BatchNorm and ReLU to each frame of a video."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False)
    return PerFrame(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def temporal_block(channels: int) -> nn.Module:
    """Build a block that applies a convolution over three neighbouring frames, BatchNorm and ReLU."""
    convolution = nn.Conv3d(channels, channels, (3, 1, 1), padding=(1, 0, 0), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(channels), nn.ReLU(inplace=True))
