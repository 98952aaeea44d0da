"""Upsamples the input frames (section 3.4.1 of the paper), so that small agents cover more feature cells."""

import torch
from torch import Tensor
from torch.nn import functional as F

from road_aar.models.backbones.layers import as_images, as_video


def upsample(video: Tensor, factor: int) -> Tensor:
    """Enlarge each frame of `video`, (B, 3, T, H, W), bilinearly, and return (B, 3, T, factor * H, factor * W)."""
    if factor == 1:
        return video
    # With only three channels, interpolation is twice as fast in the channels-first memory format.
    images = F.interpolate(as_images(video).contiguous(), scale_factor=factor, mode="bilinear")
    return as_video(images.contiguous(memory_format=torch.channels_last), video.shape[0])
