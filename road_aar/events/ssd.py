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

_RATIOS = [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
_EXTRAS = ((2, 640), (4, 320), (2, 320))  # by how much each first narrows, and its channels at a growth of 24
_CODER, _MATCHER = BoxCoder((10.0, 10.0, 5.0, 5.0)), SSDMatcher(0.5)
_PRIOR = 0.01  # the focal loss starts from this probability


class Proposals(NamedTuple):
    logits: Tensor  # (B, A, K)
    offsets: Tensor  # (B, A, 4)
    anchors: Tensor  # (A, 4)


def _unit(steps: int, inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(nn.BatchNorm2d(inputs), convolution, Spikes(steps, 1.0, surrogate.ATan()))


class _Dense(nn.Sequential):
    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([values, super().forward(values)], 1)


class SpikingSSD(SpikingModel):
    """`model.width` is the DenseNet's growth. The heads read the spikes of six maps, summed over time."""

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
            if number != 2:  # the third block's map is not read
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
        """Focal and smooth L1, each over the number of matched anchors."""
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
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.normal_(convolution.weight, std=0.01)
    assert convolution.bias is not None
    nn.init.constant_(convolution.bias, bias)
    return nn.Sequential(nn.BatchNorm2d(inputs), convolution)


def detections(output: Proposals, size: tuple[int, int]) -> list[np.ndarray]:
    """For each sample, (n, 6): left, top, right, bottom, class and score."""
    found = []
    for logits, offsets in zip(output.logits, output.offsets, strict=True):
        scores, anchors = logits.sigmoid().topk(min(200, len(logits)), 0)
        kept = scores >= 0.01
        scores, anchors, kinds = scores[kept], anchors[kept], kept.nonzero()[:, 1]
        boxes = ops.clip_boxes_to_image(_CODER.decode_single(offsets[anchors], output.anchors[anchors]), size)
        best = ops.batched_nms(boxes, scores, kinds, 0.45)[:100]
        found.append(torch.column_stack([boxes, kinds, scores])[best].cpu().numpy())
    return found
