"""Decoding, cropping and resizing the image files of frames and masks."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps

from road_aar.config.crop import NO_CROP, Crop
from road_aar.errors import UserError
from road_aar.storage.limits import require_frame_size

Size = tuple[int, int]  # height, width
MASK_SIZE = (32, 96)
# These are the sums R + G + B of the Cityscapes colours that Action-slot treats as foreground: road, pavement, people
# and vehicles.
_FOREGROUND_SUMS = (320, 511, 300, 255, 142, 70, 90, 100, 110, 230, 162)


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """Open a JPEG or PNG file as a context manager. Decoding errors, in the block too, become a `UserError`."""
    try:
        with Image.open(path, formats=("JPEG", "PNG")) as image:
            require_frame_size(path, image.height, image.width)
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or delete it to go on without it.") from error


def stored_size(path: str) -> Size:
    """Return the (height, width) of an image file after its EXIF rotation."""
    with opened(path) as image:
        return (image.width, image.height) if _orientation(image) > 4 else (image.height, image.width)


def read_frame(path: str, size: Size, stretch: bool = False, crop: Crop = NO_CROP) -> np.ndarray:
    """Decode an image file, turn it upright, crop it and resize it. Return RGB, (height, width, 3) uint8."""
    with opened(path) as image:
        # A JPEG of twice the size or more is scaled down while it is decoded, at a fraction of the cost.
        needed = round(size[0] / (1 - crop.top - crop.bottom)), round(size[1] / (1 - crop.left - crop.right))
        image.draft(None, needed if _orientation(image) > 4 else needed[::-1])
        return np.asarray(resize_frame(cropped(_eight_bit(_upright(image), "RGB"), crop), size, stretch))


def read_mask(path: str, frame_size: Size, stretch: bool = False, crop: Crop = NO_CROP) -> np.ndarray:
    """Decode a background mask file, and return it as (32, 96) uint8, with 255 on background.

    The mask is cropped and padded like a frame that is read at `frame_size`, so that they line up. Padding counts as
    background.
    """
    with opened(path) as stored:
        image = cropped(_upright(stored), crop)
        shape = (max(1, round(image.width * frame_size[0] / frame_size[1])), image.width)
        fitted = _eight_bit(image, "L") if stretch else resize_frame(_eight_bit(image, "L"), shape, fill=255)
        return np.asarray(fitted.resize(MASK_SIZE[::-1], Image.Resampling.BILINEAR))


def read_segmentation(path: str, crop: Crop = NO_CROP) -> np.ndarray:
    """Convert a segmentation image in Cityscapes' colours to a background mask: (32, 96) uint8, 255 on background."""
    with opened(path) as image:
        color_sums = np.asarray(cropped(image, crop).convert("RGB")).sum(-1)
    background = np.where(np.isin(color_sums, _FOREGROUND_SUMS), 0, 255).astype(np.uint8)
    return np.asarray(Image.fromarray(background).resize(MASK_SIZE[::-1], Image.Resampling.BILINEAR))


def _orientation(image: Image.Image) -> int:
    """Return the image's EXIF orientation, from 1 (upright, the default) to 8. Values over 4 swap width and height."""
    value = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _upright(image: Image.Image) -> Image.Image:
    """Return the image rotated and mirrored as its EXIF orientation says."""
    return image if _orientation(image) == 1 else ImageOps.exif_transpose(image)


def _eight_bit(image: Image.Image, mode: str) -> Image.Image:
    """Return the image converted to the 8-bit Pillow `mode`, scaling 16-bit grey values down."""
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == mode else image.convert(mode)


def cropped(image: Image.Image, crop: Crop) -> Image.Image:
    """Return the image with the edges that `crop` specifies cut off."""
    return image.crop(crop.box(image.height, image.width)) if any(crop) else image


def resize_frame(
    image: Image.Image, size: Size, stretch: bool = False, *, fill: int = 0, pixel_aspect: float = 1.0
) -> Image.Image:
    """Return the image resized to `size`, (height, width).

    By default the aspect ratio and the full width are kept, because the side roads matter. The top and bottom are
    then cropped, or padded with `fill`. With `stretch`, the whole image is distorted to `size` instead.
    `pixel_aspect` is a stored pixel's width over its height.
    """
    height, width = size
    if image.size == (width, height) and pixel_aspect == 1:
        return image
    if stretch:
        return image.resize((width, height), Image.Resampling.BILINEAR)
    scaled_height = max(1, round(image.height * width / image.width / pixel_aspect))
    scaled = image.resize((width, scaled_height), Image.Resampling.BILINEAR)
    fitted = Image.new(image.mode, (width, height), fill)
    fitted.paste(scaled, (0, (height - scaled.height) // 2))
    return fitted
