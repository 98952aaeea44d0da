"""Backbones that are named `hf:NAME`: checkpoints in transformers' format, on the hub or in a folder.

The checkpoint's architecture is copied into the config, so that a saved model loads without a network.
"""

from pathlib import Path
from typing import Any

from road_aar.errors import UserError
from road_aar.storage.files import read_json, user_path

HUB_PREFIX = "hf:"
# The keys of config.json that shape the encoder, for each `model_type` that we support.
ARCHITECTURE_KEYS = {
    "vjepa2": (
        *("hidden_size", "num_hidden_layers", "num_attention_heads", "mlp_ratio", "hidden_act", "layer_norm_eps"),
        *("patch_size", "tubelet_size", "qkv_bias"),
    ),
}


def checkpoint_file(name: str, file_name: str) -> Path:
    """Return the local path of one file of a checkpoint. `name` is a folder, or `owner/name` on the hub."""
    from road_aar.storage.hub import hub_file

    if not user_path(name).is_dir():
        return hub_file(name, file_name, "download the repository yourself and pass model.backbone=hf:FOLDER")
    if not (path := user_path(name) / file_name).is_file():
        raise UserError(f"{name} has no {file_name}. The folder must be one that `save_pretrained` wrote.")
    return path


def read_architecture(backbone: str) -> dict[str, Any]:
    """Read the settings that shape an `hf:NAME` backbone's encoder from its `config.json`."""
    published = read_json(checkpoint_file(backbone.removeprefix(HUB_PREFIX), "config.json"))
    kind = published.get("model_type") if isinstance(published, dict) else None
    if kind not in ARCHITECTURE_KEYS:
        raise UserError(
            f"{backbone} is a {kind} model, and hf: takes only {', '.join(ARCHITECTURE_KEYS)}. "
            "For an image model, use timm:NAME."
        )
    return {key: published[key] for key in ("model_type", *ARCHITECTURE_KEYS[kind]) if key in published}
