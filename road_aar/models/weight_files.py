"""Other projects' weight files: read without running code, and loaded only if every tensor fits."""

import argparse
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from road_aar.errors import UserError, listing

_WRAPPERS = ("model_state", "model", "module", "state_dict")


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """The tensors of a state dict, bare or under one of the usual keys."""
    if not path.is_file():
        raise UserError(f"There is no weights file {path}.")
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        # InternVideo's files may hold the arguments that they were trained with.
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} is not a file of plain weights. It was refused, and nothing in it was run.") from error
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{path} is damaged or cut short. Delete it and fetch it again.") from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _WRAPPERS if key in content), content)
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}, not a state dict.")
    # `module.` is what DistributedDataParallel puts before every name.
    return {str(key).removeprefix("module."): value for key, value in content.items() if isinstance(value, Tensor)}


def load_exactly(
    module: nn.Module,
    tensors: Mapping[str, Tensor],
    path: Path,
    *,
    rename: Callable[[str], str] = str,
    spare: tuple[str, ...] = (),
) -> None:
    """Fill all of `module` from `tensors`. Errors name keys as the file has them.

    `rename` turns one of our keys into the file's. The file may have further keys that start with one of
    `spare`; any others belong to a different architecture.
    """
    own = module.state_dict()
    keys = {key: rename(key) for key in own}
    keys = {key: name for key, name in keys.items() if name in tensors or not key.endswith("num_batches_tracked")}
    advice = "Check that the file is for this model; model.weights=FILE names another."
    if missing := [name for name in keys.values() if name not in tensors]:
        raise UserError(f"{path} lacks {listing(missing)}. {advice}")
    for key, name in keys.items():
        if tensors[name].shape != own[key].shape:
            found, expected = tuple(tensors[name].shape), tuple(own[key].shape)
            raise UserError(f"{path}: {name} has shape {found}, not {expected}. {advice}")
    if foreign := sorted(name for name in tensors.keys() - keys.values() if not name.startswith(spare)):
        raise UserError(f"{path} has weights that this model has no place for: {listing(foreign)}. {advice}")
    module.load_state_dict(own | {key: tensors[name] for key, name in keys.items()})
