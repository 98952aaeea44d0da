"""Rows of captioned frames, as one picture or as a video."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from road_aar.data.video_writer import MOVING, write_video
from road_aar.errors import UserError
from road_aar.storage.files import write_bytes
from road_aar.storage.outputs import signature

SUFFIXES = (".png", *MOVING)
_HEIGHT, _CAPTION, _GAP, _STILLS = 128, 22, 4, 4


@dataclass
class Strip:
    caption: str
    frames: np.ndarray  # (T, H, W, 3) uint8
    aside: Image.Image | None = None


def write_sheet(pairs: Sequence[tuple[Strip, Strip]], out: Path) -> None:
    """A .png shows each pair one above the other, at four moments. A video shows it side by side."""
    length = len(pairs[0][0].frames)
    if out.suffix.lower() in MOVING:
        pictures = (_grid([[_drawn(strip, [t]) for strip in pair] for pair in pairs]) for t in range(length))
        write_video(pictures, out, 4, signature("preview"))
    elif out.suffix.lower() == ".png":
        moments = np.unique(np.linspace(0, length - 1, _STILLS).round().astype(int)).tolist()
        sheet, about = _grid([[_drawn(strip, moments)] for pair in pairs for strip in pair]), PngInfo()
        about.add_text("Comment", signature("preview"))
        write_bytes(out, encoded(sheet, "PNG", pnginfo=about))
    else:
        raise UserError(f"--out must end in .png, .gif or .mp4; {out.name} does not.")


def encoded(picture: Image.Image, kind: str, **options: object) -> bytes:
    stream = io.BytesIO()
    picture.save(stream, kind, **options)
    return stream.getvalue()


def _drawn(strip: Strip, moments: list[int]) -> Image.Image:
    width = round(_HEIGHT * strip.frames.shape[2] / strip.frames.shape[1])
    smooth = Image.Resampling.BILINEAR if strip.frames.shape[1] > _HEIGHT else Image.Resampling.NEAREST
    parts = [Image.fromarray(strip.frames[t]).resize((width, _HEIGHT), smooth) for t in moments]
    row = _grid([[*parts, *([strip.aside.resize((_HEIGHT, _HEIGHT))] if strip.aside else [])]])
    picture = Image.new("RGB", (row.width, row.height + _CAPTION), "white")
    picture.paste(row, (0, _CAPTION))
    ImageDraw.Draw(picture).text((2, 4), strip.caption, "black", ImageFont.load_default(13))
    return picture


def _grid(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    height = rows[0][0].height + _GAP
    grid = Image.new("RGB", (sum(cell.width + _GAP for cell in rows[0]), height * len(rows)), "white")
    for number, row in enumerate(rows):
        for cell, left in zip(row, np.cumsum([0, *(cell.width + _GAP for cell in row)]), strict=False):
            grid.paste(cell, (int(left), number * height))
    return grid
