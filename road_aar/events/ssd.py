"""The paper's detector: a spiking DenseNet with SSD heads (Cordone et al., https://arxiv.org/abs/2205.04339).

Axes: B samples, A anchors, K classes.
"""

from typing import NamedTuple

import numpy as np
import torch
from spikingjelly.activation_based import surrogate
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder, SSDMatcher
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList

from road_aar.events.batches import Batch
from road_aar.events.config import EventConfig
from road_aar.events.spiking import Spikes, SpikingModel, folded_in_time
from road_aar.models.activation_checkpointing import Blocks

_RATIOS = [[2], [2, 3], [2, 3], [2, 3], [2], [2]]  # the anchors' aspect ratios on each feature map
# For each extra stage: the factor by which its bottleneck cuts the channels, and its output channels at growth rate 24.
_EXTRAS = ((2, 640), (4, 320), (2, 320))
_CODER, _MATCHER = BoxCoder((10.0, 10.0, 5.0, 5.0)), SSDMatcher(0.5)
_PRIOR = 0.01  # The class heads' bias starts at this probability, as the focal loss needs.


class Proposals(NamedTuple):
    """The detector's raw output for every anchor, before box decoding and non-maximum suppression."""

    logits: Tensor  # (B, A, K)
    offsets: Tensor  # (B, A, 4): box regressions, encoded relative to the anchors
    anchors: Tensor  # (A, 4): left, top, right and bottom in frame pixels


def _unit(steps: int, inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    """Build a unit of BatchNorm, a convolution, and then spiking neurons over `steps` time steps.

    `inputs` and `outputs` are channel counts.
    """
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(nn.BatchNorm2d(inputs), convolution, Spikes(steps, 1.0, surrogate.ATan()))


class _Dense(nn.Sequential):
    """A DenseNet layer, which concatenates its output to its input along the channel axis."""

    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([values, super().forward(values)], 1)


class SpikingSSD(SpikingModel):
    """A spiking DenseNet with SSD heads, which detects objects in event histograms.

    `model.width` in the config is the DenseNet's growth rate. The heads read six feature maps of spikes, summed over
    time.
    """

    TERMS = ("classification", "boxes")

    def __init__(self, config: EventConfig) -> None:
        super().__init__()
        self.config, steps, growth = config, config.data.bins, config.model.width
        channels, self.stages = 2 * growth, nn.ModuleList()
        widths: list[int] = []
        layers = [_unit(steps, 2, channels, 3, 2), nn.MaxPool2d(3, 2, 1)]
        for number, count in enumerate(config.model.blocks):
            if number:
                layers += [_unit(steps, channels, channels // 2, 1), nn.MaxPool2d(2, ceil_mode=True)]
                channels //= 2
            for _ in range(count):
                layers.append(_Dense(_unit(steps, channels, 4 * growth, 1), _unit(steps, 4 * growth, growth, 3)))
                channels += growth
            if (
                number != 2
            ):  # No head reads the third block's feature map, so that block shares a stage with the fourth.
                self.stages.append(Blocks(*layers))
                layers, widths = [], [*widths, channels]
        for narrowing, extra in _EXTRAS:
            middle, channels = widths[-1] // narrowing, extra * growth // 24
            self.stages.append(nn.Sequential(_unit(steps, widths[-1], middle, 1), _unit(steps, middle, channels, 3, 2)))
            widths.append(channels)
        self.anchors = DefaultBoxGenerator(_RATIOS, min_ratio=0.05, max_ratio=0.8)
        pairs = list(zip(widths, self.anchors.num_anchors_per_location(), strict=True))
        self.class_heads = nn.ModuleList(
            _head(width, n * len(config.classes), np.log(_PRIOR / (1 - _PRIOR))) for width, n in pairs
        )
        self.box_heads = nn.ModuleList(_head(width, 4 * n, 0) for width, n in pairs)

    def forward(self, frames: Tensor) -> Proposals:
        """Return class logits and box offsets for every anchor, given histograms of shape (B, T, 2, H, W)."""
        values, maps = folded_in_time(frames), []
        for stage in self.stages:
            values = stage(values)
            maps.append(values.unflatten(0, (-1, len(frames))).sum(0))
        logits, offsets = (
            torch.cat([head(each).movedim(1, -1).flatten(1) for head, each in zip(heads, maps, strict=True)], 1).float()
            for heads in (self.class_heads, self.box_heads)
        )
        (anchors,) = self.anchors(ImageList(frames[:1, 0], [self.config.size]), maps)
        return Proposals(logits.unflatten(1, (len(anchors), -1)), offsets.unflatten(1, (-1, 4)), anchors)

    def losses(self, output: Proposals, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the summed focal and smooth L1 losses, (2,), and their divisors, (2,).

        Both divisors are the number of anchors that match a true box.
        """
        classes, offsets = torch.zeros_like(output.logits), torch.zeros_like(output.offsets)
        for row, boxes in enumerate(torch.from_numpy(each).to(offsets) for each in batch.boxes):
            if len(boxes):
                matches = _MATCHER(ops.box_iou(boxes[:, :4], output.anchors))
                (chosen,) = torch.where(matches >= 0)
                classes[row, chosen, boxes[matches[chosen], 4].long()] = 1
                offsets[row, chosen] = _CODER.encode_single(boxes[matches[chosen], :4], output.anchors[chosen])
        matched = classes.sum(-1, keepdim=True)
        focal = ops.sigmoid_focal_loss(output.logits, classes, reduction="sum")
        distance = (F.smooth_l1_loss(output.offsets, offsets, reduction="none") * matched).sum()
        return torch.stack([focal, distance]), matched.sum().expand(2)


def _head(inputs: int, outputs: int, bias: float) -> nn.Module:
    """Build an SSD prediction head: BatchNorm and a 3x3 convolution whose bias is initialized to `bias`."""
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.normal_(convolution.weight, std=0.01)
    assert convolution.bias is not None
    nn.init.constant_(convolution.bias, bias)
    return nn.Sequential(nn.BatchNorm2d(inputs), convolution)


def detections(output: Proposals, size: tuple[int, int]) -> list[np.ndarray]:
    """Decode the detector's output into each sample's final boxes, by score threshold and non-maximum suppression.

    A sample's array is (n, 6), with up to 100 rows: left, top, right and bottom in frame pixels, the class and the
    score. Boxes are clipped to `size`, the frame's height and width.
    """
    found = []
    for logits, offsets in zip(output.logits, output.offsets, strict=True):
        scores, anchors = logits.sigmoid().topk(min(200, len(logits)), 0)
        kept = scores >= 0.01
        scores, anchors, kinds = scores[kept], anchors[kept], kept.nonzero()[:, 1]
        boxes = ops.clip_boxes_to_image(_CODER.decode_single(offsets[anchors], output.anchors[anchors]), size)
        best = ops.batched_nms(boxes, scores, kinds, 0.45)[:100]
        found.append(torch.column_stack([boxes, kinds, scores])[best].cpu().numpy())
    return found
