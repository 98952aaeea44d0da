"""Finding the videos and the folders of frames under a path."""

import logging
import mimetypes
from collections.abc import Callable
from pathlib import Path

from road_aar.data.clips import COPIES, Clip
from road_aar.data.readers.base import FPS
from road_aar.data.readers.images import Images
from road_aar.errors import UserError

log = logging.getLogger(__name__)

# A file with one of these suffixes counts as a video even if it does not open, so that its damage is reported.
_VIDEO_SUFFIXES = {
    *(".3g2", ".3gp", ".asf", ".avi", ".dav", ".f4v", ".flv", ".h264", ".h265", ".hevc", ".264", ".265", ".ivf"),
    *(".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv"),
    *(".ts", ".vob", ".webm", ".wmv", ".y4m"),
}
_UNSUPPORTED_IMAGE_SUFFIXES = (".avif", ".bmp", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir")
_MIN_FRAMES = 8  # in a folder that also holds clips, fewer images than this are treated as photos


def _raise(error: UserError) -> None:
    raise error


def find_clips(
    path: Path, fps: float = FPS, reader: str = "pyav", on_error: Callable[[UserError], object] = _raise
) -> list[Clip]:
    """Return a clip for each video and each folder of frames at or under `path`, at any depth.

    After the search, `on_error` is called with each problem, such as an unreadable folder or finding nothing. By
    default it raises. If it returns, the clips that were found are still returned.
    """
    visited: set[Path] = set()
    faults: list[UserError] = []

    def walk(current: Path) -> list[Clip]:
        """Return the clips at or under `current`, and append any errors to `faults`."""
        if current.resolve() in visited:  # symbolic links may form a cycle
            return []
        visited.add(current.resolve())
        try:
            if not current.is_dir() or any((current / copy).is_dir() for copy in COPIES):
                return [_clip_at(current, fps, reader)]
            entries = sorted(each for each in current.iterdir() if not each.name.startswith(_HIDDEN_PREFIXES))
            nested_clips = [clip for each in entries if each.is_dir() or _is_video(each) for clip in walk(each)]
            if _is_folder_of_frames(current, entries, nested_clips):
                return [_clip_at(current, fps, reader)]
            unsupported = [each for each in entries if each.suffix.lower() in _UNSUPPORTED_IMAGE_SUFFIXES]
            if not nested_clips and len(unsupported) >= _MIN_FRAMES:
                raise UserError(
                    f"{current} holds {unsupported[0].suffix} images, but frames must be JPEG or PNG. Convert them."
                )
            return nested_clips
        except OSError as error:
            faults.append(UserError(f"Cannot read {current}: {error.strerror}."))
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


def _clip_at(path: Path, fps: float, reader: str) -> Clip:
    """Return the clip for a video or folder. Its id is the path, or in TACO's layout the id used in the split files."""
    *_, town, scenario, marker, variant = ("", "", "", "", *path.resolve().parts)
    if marker == "variant_scenario":
        return Clip(f"{town}/{scenario}/{variant}", path, fps, None, reader)
    return Clip(str(path), path, fps, None, reader, id_is_path=True)


def _is_folder_of_frames(folder: Path, entries: list[Path], nested_clips: list[Clip]) -> bool:
    """Return whether `folder` is itself a clip of numbered frames, given its `entries` and the clips found in it.

    Its images are treated as thumbnails or photos if it also holds videos at any depth, or if it holds other clips
    and only a few images.
    """
    image_count = sum(each.suffix.lower() in (".jpg", ".jpeg", ".png") for each in entries)
    has_videos = any(not clip.path.is_dir() for clip in nested_clips)
    if image_count and nested_clips and (has_videos or image_count < _MIN_FRAMES):
        log.info("%s: its %d images look like photos or thumbnails, and are ignored.", folder, image_count)
        return False
    return bool(image_count and Images.scan(folder))


def _is_video(path: Path) -> bool:
    """Return whether `path` is a video, judging by its suffix or, if that is inconclusive, by its content."""
    if path.suffix.lower() in _VIDEO_SUFFIXES:
        return True
    mime_type = mimetypes.guess_file_type(path)[0] or ""
    if mime_type.startswith(("image/", "text/", "application/json")) and mime_type != "image/gif":
        return False
    from road_aar.data.readers.pyav import is_video

    return path.is_file() and is_video(path)
