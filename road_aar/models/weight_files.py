"""Other projects' weight files: read without running code, and loaded only if every tensor fits."""

import argparse
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from road_aar.errors import UserError, listing

_WRAPPERS = ("model_state", "model_state_dict", "model", "module", "state_dict", "net", "network")
# What training scripts store beside the weights, and what is safe to load: their arguments, and NumPy's numbers.
_NUMPY_BUILDERS: tuple[Any, ...] = (np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0])
_HARMLESS: list[Any] = [
    *(argparse.Namespace, np.dtype, np.ndarray, *_NUMPY_BUILDERS),
    *((builder, f"numpy.core.multiarray.{builder.__name__}") for builder in _NUMPY_BUILDERS),  # NumPy 1's names
    *{type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]},
]


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """The tensors of a state dict, bare or under one of the usual keys."""
    if not path.is_file():
        raise UserError(f"There is no weights file {path}.")
    content: Any
    try:
        if path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals(_HARMLESS):
                content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} is not a file of plain weights. It was refused, and nothing in it was run.") from error
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{path} is damaged or cut short. Delete it and fetch it again.") from error
    while isinstance(content, Mapping) and (
        key := next((k for k in _WRAPPERS if isinstance(content.get(k), Mapping)), None)
    ):
        content = content[key]
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}, not a state dict.")
    return {_plain_name(str(key)): value for key, value in content.items() if isinstance(value, Tensor)}


def _plain_name(name: str) -> str:
    """Without what torch.compile puts before a module's names, and DistributedDataParallel before all."""
    return name.replace("_orig_mod.", "").removeprefix("module.")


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
