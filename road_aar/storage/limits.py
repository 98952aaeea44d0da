"""The size limits on input, which are all far above real use. docs/formats.md lists them."""

from pathlib import Path

from road_aar.errors import UserError

MAX_WINDOW = 256  # frames that a model sees at once
MAX_SIDE = 4096  # pixels on a side of a model's input
MAX_STORED_SIDE = 8192  # pixels on a side of an image or video file
MAX_VIDEO_FRAMES = 2_000_000
MAX_VIDEO_SECONDS = 48 * 3600
MAX_YAML_BYTES = 2**20
MAX_YAML_NODES = 20_000  # counted with aliases expanded
MAX_YAML_DEPTH = 20
MAX_CLASSES = 2000  # in a labels.yaml
MAX_SWEEP_RUNS = 1000
MAX_MEMBERS = 1000  # models in one recipe
MAX_TABLE_BYTES = 2**27  # a CSV or JSON file
MAX_SCORES_BYTES = 2**30  # a scores file, after decompression
MAX_EVENTS = 50_000_000  # event-camera events that are read at once


def read_limited(path: Path, limit: int) -> bytes:
    """Return a file's bytes, or raise `UserError` if there are more than `limit`.

    It counts what it reads, because the file may be a pipe, whose size is not known beforehand.
    """
    with path.open("rb") as stream:
        content = stream.read(limit + 1)
    if len(content) > limit:
        raise UserError(f"{path} is over the limit of {limit // 2**20} MB. Check that it is the right file.")
    return content


def require_frame_size(name: object, height: int, width: int) -> None:
    """Raise `UserError` if a side of the image or video called `name` exceeds `MAX_STORED_SIDE` pixels."""
    if max(height, width) > MAX_STORED_SIDE:
        raise UserError(
            f"{name} is {height}x{width}, over the limit of {MAX_STORED_SIDE} pixels a side. Scale it down."
        )
