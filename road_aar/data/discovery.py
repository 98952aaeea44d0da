"""Finding the videos and the folders of frames that a path holds."""

import logging
import mimetypes
from collections.abc import Callable
from pathlib import Path

from road_aar.data.clips import COPIES, Clip
from road_aar.data.readers.base import FPS
from road_aar.data.readers.images import Images
from road_aar.errors import UserError

log = logging.getLogger(__name__)

# A file with one of these is a video even if it does not open, so that its damage is reported.
_VIDEO_SUFFIXES = {
    *(".3g2", ".3gp", ".asf", ".avi", ".dav", ".f4v", ".flv", ".h264", ".h265", ".hevc", ".264", ".265", ".ivf"),
    *(".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv"),
    *(".ts", ".vob", ".webm", ".wmv", ".y4m"),
}
_OTHER_IMAGES = (".avif", ".bmp", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
_HIDDEN = (".", "__MACOSX", "@eaDir")
_FEWEST_FRAMES = 8  # above other clips, fewer images than this are photos


def _raise(error: UserError) -> None:
    raise error


def find_clips(
    path: Path, fps: float = FPS, reader: str = "pyav", on_error: Callable[[UserError], object] = _raise
) -> list[Clip]:
    """A video or a folder of frames; or all of those that a folder holds, at any depth.

    `on_error` is given each fault, such as a folder that cannot be read. If it returns, the search goes on.
    """
    seen: set[Path] = set()
    faults: list[UserError] = []

    def walk(place: Path) -> list[Clip]:
        if place.resolve() in seen:  # links may lead in a circle
            return []
        seen.add(place.resolve())
        try:
            if not place.is_dir() or any((place / copy).is_dir() for copy in COPIES):
                return [_clip_at(place, fps, reader)]
            inside = sorted(each for each in place.iterdir() if not each.name.startswith(_HIDDEN))
            below = [clip for each in inside if each.is_dir() or _is_video(each) for clip in walk(each)]
            if _is_folder_of_frames(place, inside, below):
                return [_clip_at(place, fps, reader)]
            other = [each for each in inside if each.suffix.lower() in _OTHER_IMAGES]
            if not below and len(other) >= _FEWEST_FRAMES:
                raise UserError(
                    f"{place} holds {other[0].suffix} images, but frames must be JPEG or PNG. Convert them."
                )
            return below
        except OSError as error:
            faults.append(UserError(f"Cannot read {place}: {error.strerror}."))
        except UserError as error:
            faults.append(error)
        return []

    clips = walk(path) if path.exists() else []
    if not path.exists():
        faults.append(UserError(f"There is no video or folder {path}."))
    elif not clips and not faults:
        faults.append(UserError(f"{path} holds no videos, and no numbered frames such as 001.jpg."))
    for fault in faults:
        on_error(fault)
    return clips


def _clip_at(place: Path, fps: float, reader: str) -> Clip:
    """A clip in TACO's layout keeps the id that the split files give it."""
    *_, town, scenario, marker, variant = ("", "", "", "", *place.resolve().parts)
    if marker == "variant_scenario":
        return Clip(f"{town}/{scenario}/{variant}", place, fps, None, reader)
    return Clip(str(place), place, fps, None, reader, id_is_path=True)


def _is_folder_of_frames(place: Path, inside: list[Path], below: list[Clip]) -> bool:
    """Images beside or above videos are thumbnails or photos."""
    images = sum(each.suffix.lower() in (".jpg", ".jpeg", ".png") for each in inside)
    has_videos = any(not clip.path.is_dir() for clip in below)
    if images and below and (has_videos or images < _FEWEST_FRAMES):
        log.info("%s: its %d images are taken for photos or thumbnails, and are passed over.", place, images)
        return False
    return bool(images and Images.scan(place))


def _is_video(path: Path) -> bool:
    if path.suffix.lower() in _VIDEO_SUFFIXES:
        return True
    kind = mimetypes.guess_file_type(path)[0] or ""
    if kind.startswith(("image/", "text/", "application/json")) and kind != "image/gif":
        return False
    from road_aar.data.readers.pyav import is_video

    return path.is_file() and is_video(path)
