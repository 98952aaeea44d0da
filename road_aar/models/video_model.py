"""The complete video model, which passes frames through the trunk, the tail and the head.

The trunk is the backbone's early stages, which are usually frozen. The tail is its remaining stages and its neck.
"""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from road_aar.config.video import Config
from road_aar.errors import UserError
from road_aar.models.activation_checkpointing import Blocks
from road_aar.models.backbones.base import Backbone
from road_aar.models.base import Model, digest
from road_aar.models.heads.base import Head, Prediction
from road_aar.models.upsample import upsample
from road_aar.runtime import devices

# The pixels in one pass of a trunk whose BatchNorm statistics still update. Those statistics depend on how the batch is
# split, so this size is the same on every device, and holds the official batch of 8 clips at 16x256x768.
_DRIFTING_PIXELS = 8 * 16 * 256 * 768


class Trunk(nn.Module):
    """The first part of a model: input normalisation, upsampling by `factor`, and the backbone's early stages.

    Any number of models with the same trunk can share its output.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, backbone: Backbone, stages: Blocks, factor: int) -> None:
        super().__init__()
        self.stages = stages
        self.factor = factor
        mean, std = torch.tensor(backbone.mean), torch.tensor(backbone.std)
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        """Return the trunk's features for uint8 frames, (B, T, H, W, 3)."""
        if frames.is_cpu:
            devices.release_memory_if_tight(math.prod(frames.shape[1:4]) * self.factor**2)
        # Merging the width and channel axes is faster, because an innermost axis of three values does not vectorise.
        shift, scale = (part.repeat(frames.shape[3]) for part in (self.shift, self.scale))
        video = torch.addcmul(shift, frames.flatten(3), scale).unflatten(3, (-1, 3)).movedim(-1, 1)
        return self.stages(upsample(video, self.factor))

    @torch.no_grad()
    def forward_in_chunks(self, frames: Tensor) -> Tensor:
        """Return the features of uint8 frames, (B, T, H, W, 3), computed without gradients and a few clips at a time.

        The batch is split because all of it at once may be too large for the device.
        """
        pixel_budget = _DRIFTING_PIXELS if self.training else devices.pixels_per_pass(frames.device)
        clips_per_pass = max(1, pixel_budget // (math.prod(frames.shape[1:4]) * self.factor**2))
        return (
            torch.cat([self(chunk) for chunk in frames.split(clips_per_pass)])
            if len(frames) > clips_per_pass
            else self(frames)
        )


class VideoModel(Model):
    """A model that classifies clips, made of a backbone and a head. `build_model` creates one from a config.

    `backbone` and `head` own the weights. `trunk` and `tail` refer to the same layers as the backbone, split into
    the early stages and the later, always trained ones.
    """

    config: Config
    trunk: Trunk
    tail: Blocks
    class_columns: Tensor  # the indices of this model's own classes among the columns of the head's logits

    def __init__(self, config: Config, backbone: Backbone, head: Head) -> None:
        super().__init__()
        self.config, self.backbone, self.head = config, backbone, head
        self.register_buffer("class_columns", torch.tensor(config.labels.columns(config.classes)), persistent=False)
        stages = list(self.backbone.stages)
        tail_stages = self.backbone.train_blocks if config.model.train_blocks is None else config.model.train_blocks
        if tail_stages > len(stages):
            raise UserError(
                f"model.train_blocks is {tail_stages}, but {config.model.backbone} has {len(stages)} stages."
            )
        split = len(stages) - tail_stages
        trunk_blocks, tail_blocks = (
            [block for stage in part for block in self.backbone.blocks(stage)]
            for part in (stages[:split], stages[split:])
        )
        self.trunk = Trunk(self.backbone, Blocks(*trunk_blocks), config.input.upsample)
        self.tail = Blocks(*tail_blocks, self.backbone.neck)
        self.trunk.requires_grad_(config.trunk_mode == "trained")
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Set training or evaluation mode, but keep a fixed trunk and any frozen BatchNorm layers in evaluation mode.

        Turning gradients off does not stop BatchNorm from updating its running statistics. Only evaluation mode
        does.
        """
        super().train(mode)
        self.trunk.train(mode and not self.config.trunk_is_fixed)
        if self.config.train.freeze_batch_norm:
            for norm in (module for module in self.modules() if isinstance(module, _BatchNorm)):
                norm.eval()
        return self

    def forward(self, frames: Tensor | None, features: Tensor | None = None) -> Prediction:
        """Return the head's prediction for uint8 `frames`, (B, T, H, W, 3).

        If the trunk's output is already available, pass it as `features`. The trunk is then skipped, and `frames`
        may be None.
        """
        if features is None:
            assert frames is not None
            trains_trunk = self.training and self.config.trunk_mode == "trained"
            features = self.trunk(frames) if trains_trunk else self.trunk.forward_in_chunks(frames)
        prediction, shape = self.head(self.tail(features)), (features.shape[0], len(self.config.labels.outputs))
        if not isinstance(prediction, Prediction) or prediction.activities.shape != shape:
            raise UserError(
                f"The head {self.config.head.kind} must return Prediction(logits), with logits of shape {shape}: "
                "a row for each clip, and a column for each of config.labels.outputs."
            )
        return prediction

    def trained_parts(self) -> list[nn.Module]:
        """Return the submodules that the optimizer trains: the head, the tail, and the trunk unless it is frozen."""
        return [self.head, self.tail, *([self.trunk] if self.config.trunk_mode == "trained" else [])]

    @property
    def trunk_needs_calibration(self) -> bool:
        """Return whether the trunk has BatchNorm statistics that the config asks to re-estimate before training."""
        has_statistics = any(isinstance(module, _BatchNorm) for module in self.trunk.modules())
        return self.config.trunk_mode == "calibrated" and has_statistics

    def unchanging_weights(self) -> dict[str, Tensor]:
        """Return the trunk's entries in the state dict of `weights()`, if they keep the values that were loaded.

        The result is empty if training or calibration changes the trunk.
        """
        if not self.config.trunk_is_fixed or self.trunk_needs_calibration:
            return {}
        in_trunk = set(self.trunk.state_dict(keep_vars=True).values())
        return {
            name: tensor for name, tensor in self.weights().state_dict(keep_vars=True).items() if tensor in in_trunk
        }

    def share_trunk(self, other: Self) -> None:
        """Make this model use the trunk tensors of `other`, to save memory. The trunks must be equal and fixed."""
        self.trunk.load_state_dict(other.trunk.state_dict(), assign=True)

    def weights(self) -> nn.Module:
        """Return the module to save. It holds each tensor once, under keys that do not depend on the trunk's depth."""
        return nn.ModuleDict({"backbone": self.backbone.stages, "neck": self.backbone.neck, "head": self.head})

    def trunk_key(self) -> tuple[object, ...]:
        """Return a cache key that is equal for models whose trunks compute the same features from the same frames.

        It includes a hash of the trunk's weights, which is computed anew on each call.
        """
        crop = self.config.input.frame_format.crop
        # The crop is part of the key only if it is set, so that features stored without a crop keep their key.
        crop_key = [crop] if any(crop) else []
        return (
            self.config.model.backbone,
            self.config.input.shape,
            self.config.input.stretch,
            self.trunk.factor,
            digest(self.trunk.state_dict()),
            *crop_key,
            *self.config.plugin_keys("backbone"),
        )
