"""Chooses the device, the precision and the size of a forward pass to suit the available hardware."""

from contextlib import AbstractContextManager

import numpy as np
import torch
from numpy.typing import ArrayLike

from road_aar.errors import UserError, suggestion
from road_aar.runtime import PRECISIONS, allocator, distributed, resources
from road_aar.runtime.gpu_check import require_usable_gpu

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_KEPT_BYTES_PER_PIXEL = 500  # the memory that training X3D-M takes for each input pixel


def choose_precision(requested: str, device: torch.device) -> str:
    """Validate the requested precision and return it, with `auto` resolved to `bf16`, `fp16` or `fp32`.

    `auto` gives bfloat16 only where the device supports it natively, because emulated bfloat16 is many times slower
    than float32. Otherwise it gives float16 on a GPU and float32 on a CPU.
    """
    if requested not in PRECISIONS:
        raise UserError(f"There is no precision {requested}. {suggestion(requested, PRECISIONS)}")
    if requested == "fp16" and device.type != "cuda":
        raise UserError("--precision fp16 needs a CUDA GPU. Use auto or fp32.")
    if requested != "auto":
        return requested
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available() else "fp32"


def autocast_device_type(tensor: torch.Tensor) -> str:
    """Return the device type whose autocast state applies to `tensor`. A meta tensor counts as one on the CPU."""
    return "cuda" if tensor.is_cuda else "cpu"


def autocast(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """Return the `torch.autocast` context for a resolved precision. For `fp32`, the context disables autocast.

    On CUDA, the call also sets cuDNN's global TF32 flag: off for `fp32`, and on otherwise.
    """
    if device.type == "cuda":
        # By default cuDNN uses TF32, whose 10-bit mantissa is not the float32 precision that the user asked for.
        torch.backends.cudnn.allow_tf32 = precision != "fp32"
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype=_DTYPES[precision])


def pixels_per_pass(device: torch.device) -> int:
    """Return how many video pixels (clips x frames x height x width) to put in one forward pass of a frozen network.

    A GPU is fastest with large batches, but its kernels may refuse tensors of over 2^31 elements. A CPU is fastest
    with small batches, which make better use of its cache.
    """
    return 16 * 256 * 768 * (1 if device.type == "cpu" else 8)


def memory_bytes(device: torch.device) -> int:
    """Return the memory that this process may use on `device`: all of a GPU's, or its share of the host's RAM."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return resources.memory_bytes()


def release_memory_if_tight(pixels: int) -> None:
    """Stop malloc from keeping freed memory if a window of this many pixels could exhaust the RAM.

    Call it before the window runs on the CPU. Kept blocks fragment the heap, and for a very large window that would
    take more memory than the machine has.
    """
    if pixels > 2**24 and pixels * _KEPT_BYTES_PER_PIXEL > resources.memory_bytes() / 2:
        allocator.hand_back_freed_memory()


def device() -> torch.device:
    """Return the device that this process computes on: its GPU if there is one, and otherwise the CPU.

    Raises `UserError` if the machine has a GPU that torch cannot use.
    """
    require_usable_gpu()
    if distributed.count() > 1:
        return distributed.process_group().device
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def set_up(owner: object) -> torch.device:
    """Prepare this process for running networks, and return its device.

    This limits torch's threads to the available cores. On a CPU, it also makes malloc keep freed memory until
    `owner` is garbage-collected.
    """
    chosen = device()
    if torch.get_num_threads() > resources.cores():  # torch counts the machine's cores, not a container's
        torch.set_num_threads(resources.cores())
    if chosen.type == "cpu":
        allocator.keep_freed_memory(owner)
    return chosen


def upload(values: ArrayLike, device: torch.device) -> torch.Tensor:
    """Return `values` as a tensor on `device`.

    For a GPU, the copy goes through pinned memory, so the host does not wait for the work that the GPU has queued.
    """
    tensor = torch.as_tensor(np.asarray(values))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
