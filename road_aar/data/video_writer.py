"""Writing a stream of images as an MP4 or GIF file."""

import os
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from road_aar.errors import UserError
from road_aar.storage.files import atomic_path

OUTPUT_VIDEO_SUFFIXES = (".mp4", ".gif")  # the suffixes that `write_video` accepts


def write_video(pictures: Iterable[Image.Image], path: Path, fps: float, comment: str = "") -> None:
    """Write RGB images of one size to `path` atomically, as an MP4 or a GIF according to its suffix.

    The images are consumed one at a time. A short `comment` is stored in the file's metadata.
    """
    if path.suffix.lower() not in OUTPUT_VIDEO_SUFFIXES:
        raise UserError(f"{path.name} must end in .mp4 or .gif.")
    gif = path.suffix.lower() == ".gif"
    with atomic_path(path) as partial:
        _encode(pictures, partial, fps, gif, comment)
        if gif and comment:  # FFmpeg writes no GIF comment, so insert a comment block before the trailer byte
            with partial.open("r+b") as stream:
                stream.seek(-1, os.SEEK_END)
                stream.write(b"!\xfe%c%s\x00;" % (len(comment.encode()), comment.encode()))


def _encode(pictures: Iterable[Image.Image], path: Path, fps: float, gif: bool, comment: str) -> None:
    """Encode the images to `path` with PyAV, as a GIF or else as H.264 in MP4. Odd sides are padded by a pixel."""
    import av

    with av.open(f"file:{path}", "w", "gif" if gif else "mp4") as container:
        if comment:
            container.metadata["comment"] = comment
        rate = Fraction(fps).limit_denominator(1001)
        stream = (
            container.add_stream("gif", rate)
            if gif
            else container.add_stream("libx264", rate, {"crf": "18", "preset": "veryfast"})
        )
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.pix_fmt = "pal8" if gif else "yuv420p"
        for number, picture in enumerate(pictures):
            if number == 0:
                # H.264 needs an even width and height.
                stream.codec_context.width, stream.codec_context.height = (side + side % 2 for side in picture.size)
            padded = picture.crop((0, 0, stream.codec_context.width, stream.codec_context.height))
            if gif:
                indexed = padded.quantize(method=Image.Quantize.FASTOCTREE)
                colors = np.resize(np.array(indexed.getpalette(), np.uint8), (256, 3))
                palette = np.insert(colors, 0, 255, 1)
                frame = av.VideoFrame.from_ndarray((np.asarray(indexed), palette), "pal8")
            else:
                frame = av.VideoFrame.from_image(padded)
            frame.pts, frame.time_base = number, 1 / rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
