"""Folds BatchNorm into the preceding convolution, for a network whose weights will no longer change."""

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from road_aar.models.backbones.base import Backbone
from road_aar.models.base import copy_sharing_frozen_weights
from road_aar.models.convolutions.tuned import TunedConv3d

# Only these exact types are folded. Subclasses may do more: some of timm's standardise their weights, or include an
# activation.
_PLAIN_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, TunedConv3d)
_PLAIN_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def fold_batch_norm[M: nn.Module](part: M, backbone: Backbone) -> M:
    """Return a faster, inference-only copy of `part`, with BatchNorm folded into the preceding convolutions.

    `part` is a piece of a model that is built on `backbone`, such as its trunk. The backbone says which layers can
    be folded, and may optimise the copy further. The original is not changed.
    """
    part = copy_sharing_frozen_weights(part).eval().requires_grad_(False)
    folded_norms = set()
    for convolution, norm in [pair for module in part.modules() for pair in backbone.consecutive_layers(module)]:
        if type(convolution) in _PLAIN_CONVOLUTIONS and type(norm) in _PLAIN_NORMS:
            statistics = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
            convolution.weight, convolution.bias = fuse_conv_bn_weights(
                convolution.weight, convolution.bias, *statistics
            )
            folded_norms.add(norm)
    for module in list(part.modules()):
        for name in [name for name, child in module.named_children() if child in folded_norms]:
            setattr(module, name, nn.Identity())
    backbone.prepare_for_inference(part)
    return part
