"""The nuScenes dataset in its download layout, with the Action-slot authors' labels. See docs/data.md."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from road_aar.data.clips import SegmentedClip
from road_aar.data.datasets.base import LabelFile, Labels, TrainTestDataset
from road_aar.data.datasets.published_files import ACTION_SLOT, fetch
from road_aar.data.readers.base import Source
from road_aar.data.readers.images import Images
from road_aar.errors import UserError
from road_aar.labels.names import class_names
from road_aar.storage.files import read_text

FRAMES_FOLDER = "samples/CAM_FRONT"
_MASKS_FOLDER = "samples/segmentation_32x96"
_CITIES = ("boston", "singapore")
_CLIP_FRAMES, _FPS = 16, 2.0
_TEST_EVERY = 5  # lines 0, 5, 10 and so on of each label file are the test set
_FRAME_NAME = re.compile(r"(?P<log>n\d+-[\d+-]+)__CAM_FRONT__(?P<microseconds>\d{16})\.jpg")
_MAX_FRAME_GAP = 0.75  # seconds. Key frames are half a second apart, so a longer gap means that one is missing
_COMPLETE_DOWNLOADS = (34_149, 40_157)  # the number of key frames in v1.0-trainval, without and with v1.0-test


@dataclass
class _LabelLine:
    """One line of a city's label file, which describes one clip."""

    split: str
    frame: str  # the file name of the clip's second frame
    ego: int
    activities: list[str]


class NuScenesClip(SegmentedClip):
    """A nuScenes clip: the files `names` in the one folder that holds the frames of all clips.

    If any of its frames is missing, `names` is empty and `why_missing` gives the reason.
    """

    def __init__(self, clip_id: str, root: Path, names: Sequence[str], why_missing: str = "") -> None:
        super().__init__(clip_id, root / FRAMES_FOLDER, _FPS, root / _MASKS_FOLDER)
        self.names, self._why_missing = dict(enumerate(names)), why_missing

    @cached_property
    def copies(self) -> list[Source]:
        """Return a list with the clip's one, stretched source of frames, or an empty list if frames are missing."""
        return [Images(str(self.path), self.names, self.fps).framed(stretch=True)] if self.names else []

    @cached_property
    def masks(self) -> Images:
        """Return the segmentation images that exist for the clip's frames."""
        assert self.mask_folder
        names = {number: f"{Path(name).stem}.png" for number, name in self.names.items()}
        return Images(
            str(self.mask_folder), {n: name for n, name in names.items() if (self.mask_folder / name).exists()}
        )

    @property
    def why_missing(self) -> str:
        return self._why_missing


class NuScenesDataset(TrainTestDataset):
    """The front-camera clips of nuScenes that the Action-slot authors labelled with atomic activities.

    A clip's id is its city and its line number in that city's label file, counted from 0: `boston/0`.
    """

    title = "nuScenes"
    recipe = "nuscenes"

    def __init__(self, root: Path, splits_folder: Path | None = None, *, skip_missing: bool = False) -> None:
        super().__init__(root, skip_missing=skip_missing)
        self.splits_folder = splits_folder

    def ids(self, split: str) -> list[str]:
        if not self.has_split(split):
            raise UserError(f"nuScenes has no {split} split. Its splits are train and test.")
        if not (ids := [clip_id for clip_id, line in self._lines.items() if line.split == split]):
            raise UserError(f"{self.label_file(split).name} have no line of the {split} split.")
        return ids

    def label_file(self, split: str) -> LabelFile:
        """Return the names and the joint hash of both cities' label files, which are the same for every split."""
        return LabelFile.of(*self._label_paths.values())

    def labels(self, split: str, ids: Sequence[str]) -> Labels:
        lines = [self._lines[clip_id] for clip_id in ids]
        return Labels.from_names([line.activities for line in lines], [line.ego for line in lines], self.label_space)

    def published_metrics(self, precisions: Mapping[str, float | None]) -> dict[str, float]:
        """Return `upstream_mAP`, the mAP as Action-slot's code computes it from each class's AP.

        That code averages the 52 classes that are not K+, and counts 0 for a class with no positive. The result is
        empty if `precisions` lacks any of those classes.
        """
        left_out = self.label_space.classes_by_agent()["K+"]
        counted = [name for name in self.label_space.classes if name not in left_out]
        if not all(name in precisions for name in counted):
            return {}
        return {"upstream_mAP": sum(precisions[name] or 0.0 for name in counted) / len(counted)}

    def clip(self, clip_id: str) -> NuScenesClip:
        """Return the clip of 16 frames that starts one frame before the one that its label line names.

        Action-slot's code takes whichever files come next in name order, even those of the next scene. With a
        complete download, so does this. In a partial download the next file may not be the next frame, so the
        timestamps in the names are checked, and a clip with a gap is returned as missing.
        """
        labeled_frame = self._lines[clip_id].frame
        if labeled_frame not in self._positions:
            return NuScenesClip(clip_id, self.root, [], f"lacks {labeled_frame}")
        first = self._positions[labeled_frame] - 1
        names = self._frame_names[max(0, first) : first + _CLIP_FRAMES]
        complete = len(self._frame_names) in _COMPLETE_DOWNLOADS
        gaps = [] if complete else [pair for pair in pairwise(names) if not _are_consecutive(*pair)]
        if first < 0 or (gaps and gaps[0][1] == labeled_frame):
            return NuScenesClip(clip_id, self.root, [], f"lacks the frame before {labeled_frame}")
        if gaps or len(names) < _CLIP_FRAMES:
            return NuScenesClip(clip_id, self.root, [], f"lacks the frame after {gaps[0][0] if gaps else names[-1]}")
        return NuScenesClip(clip_id, self.root, names)

    @cached_property
    def _frame_names(self) -> list[str]:
        """Return the sorted file names of all front-camera frames on disk."""
        return sorted(filter(_FRAME_NAME.fullmatch, os.listdir(self.root / FRAMES_FOLDER)))  # noqa: PTH208

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Return a map from each frame's file name to its index in `_frame_names`."""
        return {name: position for position, name in enumerate(self._frame_names)}

    @cached_property
    def _label_paths(self) -> dict[str, Path]:
        """Return the path of each city's label file. Without `splits_folder`, one that `root` lacks is downloaded."""
        paths = {city: (self.splits_folder or self.root) / f"nuscenes_{city}_labels.txt" for city in _CITIES}
        if self.splits_folder and (absent := [path.name for path in paths.values() if not path.is_file()]):
            raise UserError(f"{self.splits_folder} has no {' or '.join(absent)}. Check --splits.")
        return {
            city: path if path.is_file() else fetch(ACTION_SLOT, path.name, self.root) for city, path in paths.items()
        }

    @cached_property
    def _lines(self) -> dict[str, _LabelLine]:
        """Return the parsed lines of both label files, by clip id."""
        lines = {}
        for city, path in self._label_paths.items():
            for index, text in enumerate(read_text(path).rstrip().splitlines()):
                try:
                    lines[f"{city}/{index}"] = _parse_line(text, "train" if index % _TEST_EVERY else "test")
                except UserError as error:
                    raise UserError(f"{path}: line {index + 1}: {error}") from error
        return lines


def _parse_line(text: str, split: str) -> _LabelLine:
    """Parse a label line of the form `frame,ego,activities`, or raise `UserError`.

    An empty line is an error too, because a line's number decides its clip's id and split.
    """
    frame, ego, tokens = (cell.strip().strip('"') for cell in [*text.split(",", 2), "", ""][:3])
    if not _FRAME_NAME.fullmatch(frame) or ego not in ("1", "2", "3", "4"):
        raise UserError(f"{text[:100]!r} is not a frame's file name, the ego's road from 1 to 4, and activities.")
    return _LabelLine(split, frame, int(ego) - 1, class_names(tokens))


def _are_consecutive(earlier_name: str, later_name: str) -> bool:
    """Return whether two frame files come from the same driving log, with no key frame missing between them."""
    earlier, later = _FRAME_NAME.fullmatch(earlier_name), _FRAME_NAME.fullmatch(later_name)
    assert earlier and later
    step = (int(later["microseconds"]) - int(earlier["microseconds"])) / 1e6
    return earlier["log"] == later["log"] and step <= _MAX_FRAME_GAP
