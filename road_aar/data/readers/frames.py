"""Decoding frames and masks."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageOps

from road_aar.config.crop import NO_CROP, Crop
from road_aar.errors import UserError
from road_aar.storage.limits import require_frame_size

Size = tuple[int, int]  # height, width
MASK_SIZE = (32, 96)
# R + G + B of the Cityscapes colours that Action-slot takes as foreground: road, pavement, people and vehicles.
_FOREGROUND_SUMS = (320, 511, 300, 255, 142, 70, 90, 100, 110, 230, 162)


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=("JPEG", "PNG")) as image:
            require_frame_size(path, image.height, image.width)
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or delete it to go on without it.") from error


def stored_size(path: str) -> Size:
    with opened(path) as image:
        return (image.width, image.height) if _orientation(image) > 4 else (image.height, image.width)


def read_frame(path: str, size: Size, stretch: bool = False, crop: Crop = NO_CROP) -> np.ndarray:
    """RGB, (height, width, 3) uint8."""
    with opened(path) as image:
        # A JPEG of twice the size or more is scaled down while it is decoded, at a fraction of the cost.
        needed = round(size[0] / (1 - crop.top - crop.bottom)), round(size[1] / (1 - crop.left - crop.right))
        image.draft(None, needed if _orientation(image) > 4 else needed[::-1])
        return np.asarray(fit(cropped(_eight_bit(_upright(image), "RGB"), crop), size, stretch))


def read_mask(path: str, frame_size: Size, stretch: bool = False, crop: Crop = NO_CROP) -> np.ndarray:
    """The background mask of a frame that is read at `frame_size`, as MASK_SIZE uint8: 255 on background."""
    with opened(path) as stored:
        image = cropped(_upright(stored), crop)
        shape = (max(1, round(image.width * frame_size[0] / frame_size[1])), image.width)
        fitted = _eight_bit(image, "L") if stretch else fit(_eight_bit(image, "L"), shape, fill=255)
        return np.asarray(fitted.resize(MASK_SIZE[::-1], Image.Resampling.BILINEAR))


def read_segmentation(path: str, crop: Crop = NO_CROP) -> np.ndarray:
    """The background mask, as `read_mask` gives it, of a segmentation in Cityscapes' colours."""
    with opened(path) as image:
        colour_sums = np.asarray(cropped(image, crop).convert("RGB")).sum(-1)
    background = np.where(np.isin(colour_sums, _FOREGROUND_SUMS), 0, 255).astype(np.uint8)
    return np.asarray(Image.fromarray(background).resize(MASK_SIZE[::-1], Image.Resampling.BILINEAR))


def _orientation(image: Image.Image) -> int:
    """EXIF's, from 1 for upright to 8. Those over 4 swap the sides."""
    value = image.getexif().get(ExifTags.Base.Orientation) if "exif" in image.info else 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _upright(image: Image.Image) -> Image.Image:
    return image if _orientation(image) == 1 else ImageOps.exif_transpose(image)


def _eight_bit(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to white instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == mode else image.convert(mode)


def cropped(image: Image.Image, crop: Crop) -> Image.Image:
    return image.crop(crop.box(image.height, image.width)) if any(crop) else image


def fit(
    image: Image.Image, size: Size, stretch: bool = False, *, fill: int = 0, pixel_aspect: float = 1.0
) -> Image.Image:
    """Scale to `size`. The whole width stays, for the side roads; top and bottom are cut or padded.

    With `stretch`, the whole picture is distorted to fit. `pixel_aspect` is a stored pixel's width over its height.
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
