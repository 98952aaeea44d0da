"""Converts official Action-slot checkpoints (https://github.com/HCIS-Lab/Action-slot) to road-aar models."""

from pathlib import Path

import torch
from torch import Tensor

from road_aar.config.sections import HeadConfig, InputConfig, ModelConfig
from road_aar.config.video import Config
from road_aar.errors import UserError
from road_aar.labels.space import TACO_LABELS
from road_aar.models.build import build_model
from road_aar.models.card import Lineage
from road_aar.models.saved import save_model
from road_aar.models.video_model import VideoModel
from road_aar.models.weight_files import load_exactly, read_checkpoint

# Maps each prefix of our state dict keys to the prefix that the official checkpoints use.
_OFFICIAL_PREFIXES = {
    "backbone.": "resnet.",
    "head.ego_norm.": "conv3d_ego.1.",
    "head.ego_in.": "conv3d_ego.2.",
    "head.ego_out.": "head.fc_ego.1.",
    "head.token_norm.": "conv3d.1.",
    "head.token_in.": "conv3d.2.",
    "head.position.": "slot_attention.pe.embedding.",
    "head.token_mlp.0.": "slot_attention.LN.",
    "head.token_mlp.1.": "slot_attention.FC1.",
    "head.token_mlp.3.": "slot_attention.FC2.",
    "head.token_mlp.4.": "slot_attention.norm_input.",
    "head.query.0.": "slot_attention.norm_slots.",
    "head.query.1.": "slot_attention.to_q.",
    "head.key.": "slot_attention.to_k.",
    "head.value.": "slot_attention.to_v.",
    "head.slot_mlp.0.": "slot_attention.norm_pre_ff.",
    "head.slot_mlp.1.": "slot_attention.fc1.",
    "head.slot_mlp.3.": "slot_attention.fc2.",
    "head.slots.slots": "slot_attention.slots",
    "head.slots.weights": "head.fc_actor.*.1.weight",
    "head.bias": "head.fc_actor.*.1.bias",
}
_GRID = "slot_attention.pe.grid"
# The official forward pass does not use the tensors with these prefixes, or they are constants.
_UNUSED_PREFIXES = ("slot_attention.gru.", "slot_attention.slots_mu", "slot_attention.slots_sigma", _GRID)


def import_official(path: Path, out: Path, trained_on: list[str]) -> None:
    """Convert the official checkpoint at `path`, and save it as a road-aar model at `out`.

    `trained_on` names the TACO splits that the checkpoint was trained on, which are recorded in the model's lineage.
    """
    model = read_official(path)
    sources = ["{}x{}".format(*model.config.input.size)]
    save_model(
        model,
        out,
        Lineage(splits=trained_on, assumed_splits=trained_on, sources=sources),
        epoch=0,
        made_by="import-checkpoint",
    )


def read_official(path: Path) -> VideoModel:
    """Load an official checkpoint as a `VideoModel` in evaluation mode.

    The checkpoint must be for X3D-M with 64 class slots and a background slot. The number of frames, the frame size
    and the slot width are inferred from its tensors.
    """
    tensors = read_checkpoint(path)

    def take(name: str, dimensions: int) -> Tensor:
        """Remove a tensor from the checkpoint and return it, after checking its number of dimensions."""
        if name not in tensors:
            raise UserError(f"{path} lacks {name}. It must be an Action-slot checkpoint for TACO, on X3D.")
        if tensors[name].ndim != dimensions:
            raise UserError(f"{path}: {name} has shape {tuple(tensors[name].shape)}, not {dimensions} dimensions.")
        return tensors.pop(name)

    _, frames, rows, columns, _ = take(_GRID, 5).shape
    slots = tensors["slot_attention.slots"] = take("slot_attention.slots", 3).squeeze(0)
    for name in ("conv3d.2.weight", "conv3d_ego.2.weight"):
        tensors[name] = take(name, 5).flatten(1)
    # The official head has a separate linear layer for each class. Ours stacks them into one tensor.
    for leaf, shape in (("weight", (1, slots.shape[-1])), ("bias", (1,))):
        parts = {
            name: take(name, len(shape))
            for name in (f"head.fc_actor.{n}.1.{leaf}" for n in range(len(TACO_LABELS.classes)))
        }
        for name, part in parts.items():
            if part.shape != shape:
                raise UserError(f"{path}: {name} has shape {tuple(part.shape)}, not {shape}.")
        tensors[f"head.fc_actor.*.1.{leaf}"] = torch.cat(list(parts.values()))
    config = Config(
        model=ModelConfig(backbone="x3d_m", trunk="drifting"),
        head=HeadConfig(width=slots.shape[-1]),
        input=InputConfig(frames=frames, size=[32 * rows, 32 * columns], upsample=1),
    )
    model = build_model(config)
    load_exactly(model.weights(), tensors, path, rename=_official_name, unused_prefixes=_UNUSED_PREFIXES)
    return model.eval()


def _official_name(name: str) -> str:
    """Translate one of our state dict keys to the key that an official checkpoint uses."""
    our_prefix = next(prefix for prefix in _OFFICIAL_PREFIXES if name.startswith(prefix))
    return _OFFICIAL_PREFIXES[our_prefix] + name.removeprefix(our_prefix)
