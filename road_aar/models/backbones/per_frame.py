"""Image layers on video."""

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
