"""A frozen trunk's features on disk, so that heads, branches and seeds train without running it again.

There is a file for each window of a clip, flipped or not. Its name is a hash of the frames' content, and its folder's
name a hash of the trunk's weights, the input settings and the precision. So the cache never changes a result.
"""

import logging
import math
import shutil
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor

from road_aar.config.video import Config
from road_aar.data.clips import Clip
from road_aar.errors import UserError
from road_aar.inference.engine import windows_per_pass
from road_aar.models.batch_norm_folding import folded
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, distributed
from road_aar.runtime.prefetching import load_ahead
from road_aar.runtime.progress import progress
from road_aar.storage.files import require_writable, user_path, write_bytes
from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

_VERSION = 1  # part of the key. Raise it when the same frames and weights come to give other features
_USABLE_SHARE = 0.9  # of a disk's free space; the rest is left for the run's own files


class Window(NamedTuple):
    clip: Clip
    positions: tuple[int, ...]
    flipped: bool = False


def cache_root(config: Config) -> Path:
    return user_path(config.cache.folder) if config.cache.folder else user_cache_path("road-aar") / "features"


class FeatureCache:
    """For the fixed trunk of `model`, which is on this process's device."""

    def __init__(self, model: VideoModel, precision: str) -> None:
        self.input, self.precision, self.device = model.config.input, precision, model.own.device
        self.folder = cache_root(model.config) / fingerprint(_VERSION, model.trunk_key(), precision)
        self.window_bytes = 1  # of features; known once the cache is filled
        self._trunk = folded(model.trunk, model.backbone)
        self._footage: dict[str, str] = {}  # a fingerprint of each clip's frames, by its id

    def fill(self, windows: Sequence[Window]) -> None:
        """Store the features that are not stored yet, after checking that they will fit."""
        require_writable(self.folder)
        with ExitStack() as stack:
            # A job that needs the same features waits here, and then finds them stored.
            distributed.on_main(lambda: stack.enter_context(FileLock(self.folder / ".lock")) and None)
            self.window_bytes, missing = distributed.on_main(lambda: self._plan(windows))
            own = [windows[index] for index in missing[distributed.rank() :: distributed.count()]]
            distributed.on_each(lambda: self._store(own))

    def read(self, windows: Sequence[Window]) -> list[Tensor | None]:
        """Each window's features, with a batch axis of 1; or None for a file that is gone or damaged."""
        return [_read_features(self._path(window)) for window in windows]

    def as_batch(self, windows: Sequence[Window], stored: Sequence[Tensor | None]) -> Tensor:
        """What `read` gave, as one tensor on the device. What it could not read is computed and stored again."""
        parts = []
        for window, features in zip(windows, stored, strict=True):
            if features is None:
                features = self._compute([window], self._decode([window]))
            parts.append(features.to(self.device, non_blocking=True))
        return torch.cat(parts)

    def _plan(self, windows: Sequence[Window]) -> tuple[int, list[int]]:
        """The bytes of one window's features, and the indices of the windows that are not stored."""
        size = self.as_batch(windows[:1], self.read(windows[:1])).nbytes
        distinct = {self._path(window): index for index, window in enumerate(windows)}
        missing = [index for path, index in distinct.items() if not path.exists()]
        needed, free = size * len(missing), shutil.disk_usage(self.folder).free
        if needed > _USABLE_SHARE * free:
            raise UserError(
                f"The feature cache needs {needed / 1e9:.3g} GB more, and {self.folder.parent} has {free / 1e9:.3g} GB "
                "free. Set cache.folder=DIR on a larger disk, lower train.windows, or set cache.features=false."
            )
        total = f"{len(distinct)} windows, {size * len(distinct) / 1e9:.3g} GB"
        log.info("Feature cache: %s, in %s. %d are still to compute.", total, self.folder, len(missing))
        return size, missing

    def _store(self, windows: Sequence[Window]) -> None:
        per_pass = windows_per_pass(self.input, self.device)
        blocks = list(batched(windows, per_pass, strict=False))
        block_bytes = per_pass * self.input.frames * math.prod(self.input.size) * 3
        with (
            closing(load_ahead(self._decode, blocks, self.device, block_bytes)) as decoded,
            progress("caching features", len(windows), "window") as bar,
        ):
            for block, frames in zip(blocks, decoded, strict=True):
                self._compute(block, frames)
                bar.update(len(block))

    def _decode(self, windows: Sequence[Window]) -> Tensor:
        clips = []
        for clip, positions, flipped in windows:
            frames = torch.from_numpy(clip.source(*self.input.frame_format).read(positions, self.input.read_size))
            clips.append(frames.flip(2) if flipped else frames)
        return torch.stack(clips)

    def _compute(self, windows: Sequence[Window], frames: Tensor) -> Tensor:
        with devices.autocast(self.precision, self.device):
            features = self._trunk.in_passes(frames.to(self.device, non_blocking=True))
        for window, of_window in zip(windows, features.cpu().split(1), strict=True):
            _write_features(self._path(window), of_window)
        return features

    def _path(self, window: Window) -> Path:
        if window.clip.id not in self._footage:
            source = window.clip.source(*self.input.frame_format)
            self._footage[window.clip.id] = fingerprint(source.fingerprint, source.stretch)
        name = fingerprint(self._footage[window.clip.id], window.positions, window.flipped)
        return self.folder / name[:2] / f"{name}.safetensors"


def _write_features(path: Path, features: Tensor) -> None:
    """The order of the axes in memory is kept, since it decides which kernels run and what dropout drops."""
    order = features.dim_order()
    values = features.permute(order).contiguous()
    tensors = {"features": values, "order": torch.tensor(order), "checksum": torch.tensor(_checksum(values))}
    write_bytes(path, safetensors.torch.save(tensors))


def _read_features(path: Path) -> Tensor | None:
    try:
        stored = safetensors.torch.load_file(path)
        if _checksum(stored["features"]) != stored["checksum"].item():
            return None
        return stored["features"].permute(stored["order"].argsort().tolist())
    except OSError, KeyError, safetensors.SafetensorError:
        return None


def _checksum(values: Tensor) -> int:
    return zlib.crc32(values.flatten().view(torch.uint8).numpy().data)
