"""Saves and loads models. A saved model is one safetensors file, with the card as its metadata."""

import logging
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from road_aar.config import registry
from road_aar.errors import UserError
from road_aar.models.base import Model, digest
from road_aar.models.build import backbone_for, build_model
from road_aar.models.card import Card, Lineage, read_card
from road_aar.models.video_model import VideoModel
from road_aar.models.weight_files import load_exactly
from road_aar.storage.files import write_bytes
from road_aar.storage.model_metadata import RESTORE_ADVICE

log = logging.getLogger(__name__)


def plain_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the module's state dict as contiguous CPU tensors, ready to be saved with safetensors."""
    return {name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()}


def save_model(
    model: Model,
    path: Path,
    lineage: Lineage,
    epoch: int,
    thresholds: dict[str, float] | None = None,
    made_by: str = "train",
) -> None:
    """Write the model's weights and its card to one safetensors file, atomically.

    `thresholds` holds each class's decision threshold, and `made_by` names the command that made the model.
    """
    tensors = plain_tensors(model.weights())
    parts = model.config.used_plugins("backbone", "head") if isinstance(model, VideoModel) else []
    plugins, code = {part.name: part.origin for part in parts}, {part.name: part.fingerprint for part in parts}
    card = Card(model.config, lineage, epoch, digest(tensors), thresholds or {}, made_by, plugins, code)
    write_bytes(path, safetensors.torch.save(tensors, card.metadata()))


def read_weights(path: Path, card: Card) -> dict[str, Tensor]:
    """Return the tensors of a saved model. Raises `UserError` if they do not match the checksum in `card`."""
    tensors = safetensors.torch.load_file(path)
    if digest(tensors) != card.digest:
        raise UserError(f"{path} is damaged: its weights do not match their checksum. {RESTORE_ADVICE}")
    return tensors


def load_weights[M: Model](model: M, path: Path, card: Card) -> M:
    """Load a saved model's weights into `model`, after verifying their checksum, and return `model`."""
    load_exactly(model.weights(), read_weights(path, card), path)
    return model


def load_model(path: Path) -> VideoModel:
    """Load a saved video model on the CPU, in evaluation mode.

    Loading needs no network access and no other file, but any plug-in that the model uses must already be imported.
    """
    card = read_card(path)
    for name, origin in card.plugins.items():
        if name not in registry.parts():
            raise UserError(
                f"{path} needs the plug-in {name}, from {origin}, which is not loaded. A saved model holds no code, "
                f"so {registry.HOW_TO_LOAD}."
            )
        if (trained_with := card.plugin_code.get(name)) and registry.parts()[name].fingerprint not in (
            "",
            trained_with,
        ):
            log.warning(
                "The code of the plug-in %s has changed since %s was trained, so its scores may too.", name, path
            )
    model = build_model(card.config, backbone_for(card.config, initialize=False))
    return load_weights(model, path, card).eval()
