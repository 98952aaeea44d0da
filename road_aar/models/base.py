"""The base class of all trainable models, and helpers for hashing and copying weights."""

import copy
import hashlib
from collections.abc import Mapping

from torch import Tensor, nn

from road_aar.config.base import BaseConfig
from road_aar.models.activation_checkpointing import Blocks


class Model(nn.Module):
    """The interface that the training loop and the saved-model format need from any model."""

    config: BaseConfig

    def weights(self) -> nn.Module:
        """Return the module whose state dict is saved. It must contain each tensor only once."""
        return self

    def unchanging_weights(self) -> dict[str, Tensor]:
        """Return the state dict entries of `weights()` that training never changes. A training state omits them."""
        return {}

    def trained_parts(self) -> list[nn.Module]:
        """Return the submodules that the optimizer trains. By default, that is the whole model."""
        return [self]

    def set_recompute(self, recompute: bool) -> None:
        """Turn activation checkpointing on or off."""
        for module in self.modules():
            if isinstance(module, Blocks):
                module.recompute = recompute

    def synchronise_batch_norm(self) -> None:
        """Convert the BatchNorm layers of the trained parts to SyncBatchNorm, so their statistics span all ranks."""
        # torch's own converter would drop the activation from timm's fused BatchNorm-and-activation layers.
        from timm.layers import convert_sync_batchnorm

        for part in self.trained_parts():
            convert_sync_batchnorm(part)


def digest(tensors: Mapping[str, Tensor]) -> str:
    """Return a 16-digit hexadecimal hash of the tensors' names and values."""
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(name.encode())
        hashed.update(tensors[name].detach().cpu().contiguous().numpy().data)
    return hashed.hexdigest()[:16]


def copy_sharing_frozen_weights[M: nn.Module](module: M) -> M:
    """Return a deep copy of `module` that shares its frozen parameters, which may take gigabytes, with the original.

    Never modify the shared parameters in place.
    """
    return copy.deepcopy(module, {id(weight): weight for weight in module.parameters() if not weight.requires_grad})
