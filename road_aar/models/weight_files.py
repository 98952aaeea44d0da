"""Reads other projects' checkpoints without running code from them, and loads them only if every tensor fits."""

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

# A checkpoint may nest its state dict under any of these keys.
_STATE_DICT_KEYS = ("model_state", "model_state_dict", "model", "module", "state_dict", "net", "network")
# Training scripts often store their parsed arguments and NumPy values beside the weights. These are safe to unpickle.
_NUMPY_BUILDERS: tuple[Any, ...] = (np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0])
_SAFE_GLOBALS: list[Any] = [
    *(argparse.Namespace, np.dtype, np.ndarray, *_NUMPY_BUILDERS),
    *((builder, f"numpy.core.multiarray.{builder.__name__}") for builder in _NUMPY_BUILDERS),  # NumPy 1's names
    *{type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]},
]


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Read a safetensors or PyTorch checkpoint, and return the tensors of its state dict by name, on the CPU.

    The state dict may be at the top level or nested under a common key such as `state_dict`. Raises `UserError` if
    the file is missing or damaged, or if it holds objects that are not safe to unpickle.
    """
    if not path.is_file():
        raise UserError(f"There is no weights file {path}.")
    content: Any
    try:
        if path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals(_SAFE_GLOBALS):
                content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} is not a file of plain weights. It was refused, and nothing in it was run.") from error
    except Exception as error:  # a damaged file fails in many ways
        raise UserError(f"{path} is damaged or cut short. Delete it and fetch it again.") from error
    while isinstance(content, Mapping) and (
        key := next((k for k in _STATE_DICT_KEYS if isinstance(content.get(k), Mapping)), None)
    ):
        content = content[key]
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}, not a state dict.")
    return {_without_wrapper_prefixes(str(key)): value for key, value in content.items() if isinstance(value, Tensor)}


def _without_wrapper_prefixes(name: str) -> str:
    """Return a state dict key without the prefixes that `torch.compile` and `DistributedDataParallel` add."""
    return name.replace("_orig_mod.", "").removeprefix("module.")


def load_exactly(
    module: nn.Module,
    tensors: Mapping[str, Tensor],
    path: Path,
    *,
    rename: Callable[[str], str] = str,
    unused_prefixes: tuple[str, ...] = (),
) -> None:
    """Load `tensors` into `module`, and raise `UserError` if any is missing, has the wrong shape or is unexpected.

    `path` is the file that the tensors came from. Errors mention it, and name keys as the file spells them. `rename`
    translates one of the module's keys to the file's. Extra keys are ignored if they start with a prefix in
    `unused_prefixes`, and otherwise mean that the file is for another architecture. BatchNorm's
    `num_batches_tracked` may be missing.
    """
    state = module.state_dict()
    file_keys = {key: rename(key) for key in state}
    file_keys = {
        key: name for key, name in file_keys.items() if name in tensors or not key.endswith("num_batches_tracked")
    }
    advice = "Check that the file is for this model; to use another file, set model.weights=FILE."
    if missing := [name for name in file_keys.values() if name not in tensors]:
        raise UserError(f"{path} lacks {listing(missing)}. {advice}")
    for key, name in file_keys.items():
        if tensors[name].shape != state[key].shape:
            found, expected = tuple(tensors[name].shape), tuple(state[key].shape)
            raise UserError(f"{path}: {name} has shape {found}, not {expected}. {advice}")
    if unexpected := sorted(
        name for name in tensors.keys() - file_keys.values() if not name.startswith(unused_prefixes)
    ):
        raise UserError(f"{path} has weights that this model has no place for: {listing(unexpected)}. {advice}")
    module.load_state_dict(state | {key: tensors[name] for key, name in file_keys.items()})
