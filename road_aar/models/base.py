"""What training and saving ask of any model."""

import copy
import hashlib
from collections.abc import Mapping

from torch import Tensor, nn

from road_aar.config.base import BaseConfig
from road_aar.models.activation_checkpointing import Blocks


class Model(nn.Module):
    config: BaseConfig

    def weights(self) -> nn.Module:
        """What is saved: each tensor once."""
        return self

    def unchanging_weights(self) -> dict[str, Tensor]:
        """The entries of `weights` that stay as they were loaded. A training state leaves them out."""
        return {}

    def trained_parts(self) -> list[nn.Module]:
        return [self]

    def set_recompute(self, recompute: bool) -> None:
        """Turn activation checkpointing on or off."""
        for module in self.modules():
            if isinstance(module, Blocks):
                module.recompute = recompute

    def synchronise_batch_norm(self) -> None:
        """Make the statistics of all that trains span the processes."""
        from timm.layers import convert_sync_batchnorm  # torch's would drop the activation of timm's fused layers

        for part in self.trained_parts():
            convert_sync_batchnorm(part)


def digest(tensors: Mapping[str, Tensor]) -> str:
    """A hash of names and values."""
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(name.encode())
        hashed.update(tensors[name].detach().cpu().contiguous().numpy().data)
    return hashed.hexdigest()[:16]


def copy_sharing_frozen_weights[M: nn.Module](module: M) -> M:
    """Copy a module, except for its frozen parameters, which may be gigabytes. Never change those in place."""
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters() if not weight.requires_grad})
