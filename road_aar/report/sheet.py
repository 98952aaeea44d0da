"""Contact sheets: rows of captioned frames, written as one picture or as a video."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from road_aar.data.video_writer import OUTPUT_VIDEO_SUFFIXES, write_video
from road_aar.errors import UserError
from road_aar.storage.files import write_bytes
from road_aar.storage.outputs import signature

SUFFIXES = (".png", *OUTPUT_VIDEO_SUFFIXES)
_HEIGHT, _CAPTION_HEIGHT, _GAP, _STILL_COUNT = 128, 22, 4, 4


@dataclass
class Strip:
    """One clip on a contact sheet: its caption, its frames and an optional square picture to show beside them."""

    caption: str
    frames: np.ndarray  # (T, H, W, 3) uint8
    aside: Image.Image | None = None


def write_sheet(pairs: Sequence[tuple[Strip, Strip]], out: Path) -> None:
    """Write pairs of strips to `out` for comparison, as a .png, .gif or .mp4 file.

    A .png shows the two strips of a pair one above the other, each as up to four frames. A video plays them side by
    side.
    """
    length = len(pairs[0][0].frames)
    if out.suffix.lower() in OUTPUT_VIDEO_SUFFIXES:
        pictures = (_grid([[_draw_strip(strip, [t]) for strip in pair] for pair in pairs]) for t in range(length))
        write_video(pictures, out, 4, signature("preview"))
    elif out.suffix.lower() == ".png":
        frame_indices = np.unique(np.linspace(0, length - 1, _STILL_COUNT).round().astype(int)).tolist()
        sheet, metadata = _grid([[_draw_strip(strip, frame_indices)] for pair in pairs for strip in pair]), PngInfo()
        metadata.add_text("Comment", signature("preview"))
        write_bytes(out, encoded(sheet, "PNG", pnginfo=metadata))
    else:
        raise UserError(f"--out must end in .png, .gif or .mp4; {out.name} does not.")


def encoded(picture: Image.Image, kind: str, **options: object) -> bytes:
    """Return the bytes of `picture` in a file format such as `PNG` or `JPEG`. `options` go to PIL's `Image.save`."""
    stream = io.BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


def _draw_strip(strip: Strip, frame_indices: list[int]) -> Image.Image:
    """Return a picture of the strip's chosen frames in a row, with its `aside` after them and its caption above."""
    width = round(_HEIGHT * strip.frames.shape[2] / strip.frames.shape[1])
    resampling = Image.Resampling.BILINEAR if strip.frames.shape[1] > _HEIGHT else Image.Resampling.NEAREST
    parts = [Image.fromarray(strip.frames[t]).resize((width, _HEIGHT), resampling) for t in frame_indices]
    row = _grid([[*parts, *([strip.aside.resize((_HEIGHT, _HEIGHT))] if strip.aside else [])]])
    picture = Image.new("RGB", (row.width, row.height + _CAPTION_HEIGHT), "white")
    picture.paste(row, (0, _CAPTION_HEIGHT))
    ImageDraw.Draw(picture).text((2, 4), strip.caption, "black", ImageFont.load_default(13))
    return picture


def _grid(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Return one picture with the cells in rows, separated by white gaps. The first row sets each row's size."""
    height = rows[0][0].height + _GAP
    grid = Image.new("RGB", (sum(cell.width + _GAP for cell in rows[0]), height * len(rows)), "white")
    for number, row in enumerate(rows):
        for cell, left in zip(row, np.cumsum([0, *(cell.width + _GAP for cell in row)]), strict=False):
            grid.paste(cell, (int(left), number * height))
    return grid
