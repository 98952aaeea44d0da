"""Detection of road users with a pretrained COCO detector from transformers. Results are cached by frame content."""

import hashlib
import io
import math
from collections.abc import Sequence
from contextlib import redirect_stderr
from functools import cache, cached_property
from itertools import batched, pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from platformdirs import user_cache_path
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torchvision.ops import batched_nms, box_area

from road_aar.errors import UserError
from road_aar.storage.files import atomic_path, user_path
from road_aar.storage.fingerprints import file_fingerprint, fingerprint
from road_aar.storage.hub import hub_file
from road_aar.tracks.detections import (
    CAR,
    COLUMNS,
    KIND,
    PEDESTRIAN,
    SIGN,
    TWO_WHEELER,
    is_brighter_on_the_right,
    mirrored_table,
    with_colours,
)

DEFAULT_DETECTOR = "facebook/detr-resnet-50"  # Apache 2.0
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
_KINDS = {
    **dict.fromkeys(("car", "bus", "truck"), CAR),
    **dict.fromkeys(("bicycle", "motorcycle", "motorbike"), TWO_WHEELER),
    "person": PEDESTRIAN,
    **dict.fromkeys(("traffic light", "stop sign"), SIGN),
}
_PIXELS = 400_000  # Each frame is scaled to about this many pixels, whatever its shape.
_MIN_SCORE = 0.3
_GPU_BATCH = 16
_VERSION = 4  # This is part of the cache key. Raise it when a code change alters the detections of a frame.


@cache
def load_detector(name: str) -> Detector:
    """Return the detector `name`, which is `owner/name` on the Hugging Face hub or a folder.

    All models that name the same detector share one instance.
    """
    return Detector(_detector_folder(name))


def _detector_folder(name: str) -> Path:
    """Return the folder that holds the detector's files, downloading them from the hub if necessary.

    `name` as a local folder takes precedence, and then a copy that the user has put in road-aar's cache folder.
    """
    manual_folder = user_cache_path("road-aar") / "detectors" / name.replace("/", "--")
    for folder in (user_path(name), manual_folder):
        if folder.is_dir():
            if absent := [file for file in _FILES if not (folder / file).is_file()]:
                raise UserError(f"The detector in {folder} lacks {' and '.join(absent)}.")
            return folder
    advice = f"fetch {', '.join(_FILES)} from that page on another machine, and put them in {manual_folder}"
    return [hub_file(name, file, advice) for file in _FILES][-1].parent


class Detector:
    """A pretrained COCO detector that finds road users and signs in frames, and caches its results on disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._key = fingerprint(_VERSION, [file_fingerprint(folder / file) for file in _FILES])

    def detect(self, frames: Sequence[np.ndarray], device: torch.device) -> list[np.ndarray]:
        """Return a detection table for each frame. The frames are (height, width, 3) uint8 RGB, all of one size.

        Each frame is flipped to a canonical orientation first, so that mirrored footage gives exactly mirrored
        results.
        """
        flips = list(map(is_brighter_on_the_right, frames))
        oriented = [cv2.flip(frame, 1) if flip else frame for frame, flip in zip(frames, flips, strict=True)]
        tables = self._detect_cached(oriented, device)
        return [mirrored_table(table) if flip else table for table, flip in zip(tables, flips, strict=True)]

    def _detect_cached(self, frames: Sequence[np.ndarray], device: torch.device) -> list[np.ndarray]:
        """Return a detection table for each frame, from the disk cache or else by running the network and caching it.

        The cache key covers the frame's pixels and width, the detector's files and the autocast precision.
        """
        precision = str(torch.get_autocast_dtype(device.type)) if torch.is_autocast_enabled(device.type) else "fp32"
        folder = user_cache_path("road-aar") / "detections" / fingerprint(self._key, precision)
        names = [hashlib.sha256(np.ascontiguousarray(frame).data).hexdigest()[:24] for frame in frames]
        paths = [folder / name[:2] / f"{name}-{frames[0].shape[1]}.npy" for name in names]
        tables = {path: table for path in paths if (table := _read_table(path)) is not None}
        missing = {path: frame for path, frame in zip(paths, frames, strict=True) if path not in tables}
        for batch in batched(missing, 1 if device.type == "cpu" else _GPU_BATCH, strict=False):
            for path, table in zip(batch, self._run([missing[path] for path in batch], device), strict=True):
                tables[path] = table
                with atomic_path(path) as partial, partial.open("wb") as stream:
                    np.save(stream, table)
        return [tables[path] for path in paths]

    @cached_property
    def _network_and_processor(self) -> tuple[Any, Any]:
        """Load and return the detection network and its image processor. This happens only on the first cache miss."""
        from transformers import AutoImageProcessor, AutoModelForObjectDetection
        from transformers.utils import logging

        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # Loading would otherwise list the unused counters of each frozen BatchNorm.
        try:
            options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
            with torch.inference_mode(False), redirect_stderr(io.StringIO()):
                network = AutoModelForObjectDetection.from_pretrained(self.folder, use_kernels=False, **options)
            processor = AutoImageProcessor.from_pretrained(self.folder, **options)
        except (OSError, ValueError, SafetensorError) as error:
            raise UserError(f"{self.folder} holds no detector that transformers can load: {error}") from error
        finally:
            logging.set_verbosity(verbosity)
        if not set(network.config.id2label.values()) & _KINDS.keys():
            raise UserError(f"The detector in {self.folder} has none of COCO's classes, such as car and person.")
        _fold_frozen_batch_norm(network)
        return network.eval().requires_grad_(False).to(memory_format=torch.channels_last), processor

    @torch.no_grad()
    def _run(self, frames: list[np.ndarray], device: torch.device) -> list[np.ndarray]:
        """Run the network on a batch of frames of one size, bypassing the cache, and return their detection tables."""
        network, processor = self._network_and_processor
        height, width = frames[0].shape[:2]
        images = torch.from_numpy(np.stack(frames)).to(device).movedim(-1, 1) / 255
        scale = math.sqrt(_PIXELS / (height * width))
        size = [32 * max(1, round(side * scale / 32)) for side in (height, width)]
        pixels = F.interpolate(images, size, mode="bilinear", antialias=scale < 1)
        if processor.do_normalize:
            mean, std = (
                torch.tensor(each, device=device)[:, None, None] for each in (processor.image_mean, processor.image_std)
            )
            pixels = (pixels - mean) / std
        output = network.to(device)(pixel_values=pixels)
        kinds = {number: _KINDS.get(name, -1) for number, name in network.config.id2label.items()}
        output.logits, output.pred_boxes = (
            _merge_logits_by_kind(output.logits.float().cpu(), kinds),
            output.pred_boxes.float().cpu(),
        )
        found = processor.post_process_object_detection(output, _MIN_SCORE, [(height, width)] * len(frames))
        return [
            _detection_table(
                frame, each["boxes"], each["scores"], torch.tensor([kinds.get(n, -1) for n in each["labels"].tolist()])
            )
            for frame, each in zip(frames, found, strict=True)
        ]


def _fold_frozen_batch_norm(network: nn.Module) -> None:
    """Fold each frozen BatchNorm into the convolution before it, in place. On a CPU, that saves a fifth of the time."""
    for module in list(network.modules()):
        for (_, convolution), (name, norm) in pairwise(list(module.named_children())):
            if type(convolution) is nn.Conv2d and type(norm).__name__.endswith("FrozenBatchNorm2d"):
                mean, variance, scale, shift = map(norm.get_buffer, ("running_mean", "running_var", "weight", "bias"))
                convolution.weight, convolution.bias = fuse_conv_bn_weights(
                    convolution.weight, convolution.bias, mean, variance, 1e-5, scale, shift
                )
                setattr(module, name, nn.Identity())


def _merge_logits_by_kind(logits: Tensor, kinds: dict[int, int]) -> Tensor:
    """Merge the logits of all COCO classes of one kind into the first of them, in place, and return the logits.

    `kinds` maps each class index to its kind, or to -1 for a class that is left as it is. The merge is a
    log-sum-exp, so that a van that scores half as a car and half as a truck is not missed.
    """
    for kind in set(kinds.values()) - {-1}:
        first, *others = (number for number, each in kinds.items() if each == kind)
        logits[..., first] = logits[..., [first, *others]].logsumexp(-1)
        logits[..., others] = -1e4
    return logits


def _detection_table(frame: np.ndarray, boxes: Tensor, scores: Tensor, kinds: Tensor) -> np.ndarray:
    """Convert one frame's raw detections to a detection table, (detections, COLUMNS).

    `boxes`, (n, 4), are left, top, right and bottom in pixels. They are clipped to the frame, and dropped if their
    kind is -1 or a side is under a pixel. Non-maximum suppression follows, and riders are merged with their
    two-wheelers.
    """
    height, width = frame.shape[:2]
    boxes = boxes.clamp(torch.zeros(4), torch.tensor([width, height] * 2).float())
    wanted = (kinds >= 0) & ((boxes[:, 2:] - boxes[:, :2]).amin(1) >= 1)
    boxes, scores, kinds = boxes[wanted], scores[wanted], kinds[wanted].long()
    kept = batched_nms(boxes, scores, kinds, 0.6)
    boxes, scores, kinds = _with_riders_joined(boxes[kept], scores[kept], kinds[kept])
    rows = np.zeros((len(boxes), COLUMNS), np.float32)
    for row, (left, top, right, bottom), score, kind in zip(rows, boxes.tolist(), scores, kinds, strict=True):
        geometry = np.array([(left + right - width) / 2, bottom - height / 2, right - left, bottom - top]) / width
        row[: KIND + 1] = *geometry, score, kind
    return with_colours(rows, frame)


def _with_riders_joined(boxes: Tensor, scores: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Merge each bicycle or motorcycle with the person riding it, and return the remaining boxes, scores and kinds.

    The two-wheeler's box grows to enclose its rider, and takes the higher of their scores. `boxes` and `scores` are
    also modified in place.
    """
    kept = torch.ones(len(boxes), dtype=torch.bool)
    for vehicle in (kinds == TWO_WHEELER).nonzero().flatten():
        intersections = torch.cat(
            [boxes[:, :2].maximum(boxes[vehicle, :2]), boxes[:, 2:].minimum(boxes[vehicle, 2:])], 1
        )
        overlap = (intersections[:, 2:] - intersections[:, :2]).clamp(min=0).prod(1) / box_area(boxes)
        overlap *= kept & (kinds == PEDESTRIAN) & (boxes[:, 1] < boxes[vehicle, 1] + 1)
        if overlap.max() > 0.25:
            rider = overlap.argmax()
            boxes[vehicle, :2] = boxes[vehicle, :2].minimum(boxes[rider, :2])
            boxes[vehicle, 2:] = boxes[vehicle, 2:].maximum(boxes[rider, 2:])
            scores[vehicle], kept[rider] = scores[vehicle].maximum(scores[rider]), False
    return boxes[kept], scores[kept], kinds[kept]


def _read_table(path: Path) -> np.ndarray | None:
    """Load a cached detection table, or return None if the file is missing or damaged."""
    try:
        return np.load(path, allow_pickle=False)
    except OSError, ValueError, EOFError:
        return None
