"""What the hardware at hand does best. Users set none of this."""

from contextlib import AbstractContextManager

import numpy as np
import torch
from numpy.typing import ArrayLike

from road_aar.errors import UserError, suggestion
from road_aar.runtime import PRECISIONS, allocator, distributed, resources
from road_aar.runtime.gpu_check import require_usable_gpu

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_KEPT_BYTES_PER_PIXEL = 500  # of X3D-M in training


def choose_precision(requested: str, device: torch.device) -> str:
    """Resolve `auto`. Emulated bfloat16 is many times slower than float32, so it needs native support."""
    if requested not in PRECISIONS:
        raise UserError(f"There is no precision {requested}. {suggestion(requested, PRECISIONS)}")
    if requested == "fp16" and device.type != "cuda":
        raise UserError("--precision fp16 needs a CUDA GPU. Use auto or fp32.")
    if requested != "auto":
        return requested
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available() else "fp32"


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    if device.type == "cuda":
        # By default cuDNN rounds float32 to 10 bits, which would not be the float32 that was asked for.
        torch.backends.cudnn.allow_tf32 = precision != "fp32"
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype=_DTYPES[precision])


def pixels_per_pass(device: torch.device) -> int:
    """How many pixels of video go through a frozen network at once.

    A GPU wants large passes, but its kernels may refuse tensors of over 2^31 elements. A CPU wants its cache.
    """
    return 16 * 256 * 768 * (1 if device.type == "cpu" else 8)


def memory_bytes(device: torch.device) -> int:
    """The memory that this process may count on."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return resources.memory_bytes()


def make_room(pixels: int) -> None:
    """Before a window of this many pixels runs on the CPU. Blocks that are kept fragment, which for a very large
    window would take more memory than there is."""
    if pixels > 2**24 and pixels * _KEPT_BYTES_PER_PIXEL > resources.memory_bytes() / 2:
        allocator.hand_back_freed_memory()


def device() -> torch.device:
    """The device of this process."""
    require_usable_gpu()
    if distributed.count() > 1:
        return distributed.process_group().device
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def set_up(owner: object) -> torch.device:
    """The device, made ready to run networks for as long as `owner` lives."""
    chosen = device()
    if torch.get_num_threads() > resources.cores():  # torch counts the machine's cores, not a container's
        torch.set_num_threads(resources.cores())
    if chosen.type == "cpu":
        allocator.keep_freed_memory(owner)
    return chosen


def upload(values: ArrayLike, device: torch.device) -> torch.Tensor:
    """Copy values to a device. From pinned memory, the host need not wait for the work that a GPU has queued."""
    tensor = torch.as_tensor(np.asarray(values))
    return (tensor.pin_memory() if device.type == "cuda" and torch.cuda.is_available() else tensor).to(
        device, non_blocking=True
    )
