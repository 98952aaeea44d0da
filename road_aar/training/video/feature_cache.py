"""Caches a frozen trunk's features on disk, so that heads, branches and seeds train without running it again.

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
from road_aar.models.batch_norm_folding import fold_batch_norm
from road_aar.models.video_model import VideoModel
from road_aar.runtime import devices, distributed
from road_aar.runtime.prefetching import load_ahead
from road_aar.runtime.progress import progress
from road_aar.storage.files import require_writable, user_path, write_bytes
from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

# This is part of the cache key. Raise it when a code change makes the same frames and weights give other features.
_VERSION = 1
_USABLE_SHARE = 0.9  # the cache may fill this share of the free disk space, leaving the rest for the run's files


class Window(NamedTuple):
    """One model input from a clip: the positions of its frames, and whether they are flipped horizontally."""

    clip: Clip
    positions: tuple[int, ...]
    flipped: bool = False


def cache_root(config: Config) -> Path:
    """Return the folder that holds all feature caches: `cache.folder`, or else one in the user's cache directory."""
    return user_path(config.cache.folder) if config.cache.folder else user_cache_path("road-aar") / "features"


class FeatureCache:
    """A disk cache of the features that `model`'s fixed trunk gives for windows. `model` is on this rank's device."""

    def __init__(self, model: VideoModel, precision: str) -> None:
        self.input, self.precision, self.device = model.config.input, precision, model.class_columns.device
        self.folder = cache_root(model.config) / fingerprint(_VERSION, model.trunk_key(), precision)
        self.window_bytes = 1  # `fill` sets this to the size of one window's features
        self._trunk = fold_batch_norm(model.trunk, model.backbone)
        self._footage: dict[str, str] = {}  # a fingerprint of each clip's frames, by its id

    def fill(self, windows: Sequence[Window]) -> None:
        """Compute and store the features of the windows that are not cached yet. All ranks call it, and share the work.

        Raises a `UserError` if the features would not fit on the disk.
        """

        def lock_folder() -> None:
            stack.enter_context(FileLock(self.folder / ".lock"))

        require_writable(self.folder)
        with ExitStack() as stack:
            # A job that needs the same features waits here, and then finds them stored.
            distributed.on_main(lock_folder)
            self.window_bytes, missing = distributed.on_main(lambda: self._plan(windows))
            rank_windows = [windows[index] for index in missing[distributed.rank() :: distributed.count()]]
            distributed.gather_from_ranks(lambda: self._store(rank_windows))

    def read(self, windows: Sequence[Window]) -> list[Tensor | None]:
        """Load each window's cached features onto the CPU, with a batch axis of 1.

        The entry is None for a window whose file is missing or damaged.
        """
        return [_read_features(self._path(window)) for window in windows]

    def as_batch(self, windows: Sequence[Window], stored: Sequence[Tensor | None]) -> Tensor:
        """Concatenate the features that `read` returned into one tensor on the device, with a row for each window.

        Where `stored` has None, the features are computed and cached again.
        """
        parts = []
        for window, features in zip(windows, stored, strict=True):
            if features is None:
                features = self._compute([window], self._decode([window]))
            parts.append(features.to(self.device, non_blocking=True))
        return torch.cat(parts)

    def _plan(self, windows: Sequence[Window]) -> tuple[int, list[int]]:
        """Return the bytes of one window's features, and the indices of the distinct windows that are not cached.

        Raises a `UserError` if those would not fit on the disk.
        """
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
        """Decode the windows, run the trunk on them block by block, and write their features to the cache."""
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
        """Return the windows' frames as (B, T, H, W, 3) uint8, flipped where a window says so."""
        clips = []
        for clip, positions, flipped in windows:
            frames = torch.from_numpy(clip.source(*self.input.frame_format).read(positions, self.input.read_size))
            clips.append(frames.flip(2) if flipped else frames)
        return torch.stack(clips)

    def _compute(self, windows: Sequence[Window], frames: Tensor) -> Tensor:
        """Run the trunk on the windows' `frames`, cache each window's features, and return the features."""
        with devices.autocast(self.precision, self.device):
            features = self._trunk.forward_in_chunks(frames.to(self.device, non_blocking=True))
        for window, window_features in zip(windows, features.cpu().split(1), strict=True):
            _write_features(self._path(window), window_features)
        return features

    def _path(self, window: Window) -> Path:
        """Return a window's cache file, which is named by a hash of its clip's content, positions and flip."""
        if window.clip.id not in self._footage:
            source = window.clip.source(*self.input.frame_format)
            self._footage[window.clip.id] = fingerprint(source.fingerprint, source.stretch)
        name = fingerprint(self._footage[window.clip.id], window.positions, window.flipped)
        return self.folder / name[:2] / f"{name}.safetensors"


def _write_features(path: Path, features: Tensor) -> None:
    """Write `features` to a safetensors file, with a checksum and the order of their axes in memory.

    The memory layout is kept because it decides which kernels run, and which values dropout drops.
    """
    order = features.dim_order()
    values = features.permute(order).contiguous()
    tensors = {"features": values, "order": torch.tensor(order), "checksum": torch.tensor(_checksum(values))}
    write_bytes(path, safetensors.torch.save(tensors))


def _read_features(path: Path) -> Tensor | None:
    """Load features with the memory layout that they were written in. Return None if the file is missing or damaged."""
    try:
        stored = safetensors.torch.load_file(path)
        if _checksum(stored["features"]) != stored["checksum"].item():
            return None
        return stored["features"].permute(stored["order"].argsort().tolist())
    except OSError, KeyError, safetensors.SafetensorError:
        return None


def _checksum(values: Tensor) -> int:
    """Return the CRC-32 of the tensor's bytes."""
    return zlib.crc32(values.flatten().view(torch.uint8).numpy().data)
