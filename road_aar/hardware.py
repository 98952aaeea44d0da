"""What the hardware at hand does best. Users set none of this."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager
from functools import cache

import psutil
import torch

from road_aar import processes
from road_aar.base_config import PRECISIONS
from road_aar.errors import UserError, suggestion

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # mallopt(3)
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
    return psutil.virtual_memory().total // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it hands each back to the system, and a network on the CPU
    then spends half its time on the page faults of fresh activations."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, -1)


def make_room(pixels: int) -> None:
    """Before a window of this many pixels runs on the CPU. Blocks that are kept fragment, which for a very large
    window would take more memory than there is, so from then on they are handed back."""
    if pixels > 2**24 and pixels * _KEPT_BYTES_PER_PIXEL > memory_bytes(torch.device("cpu")) / 2:
        _hand_back_freed_memory()


@cache
def _hand_back_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_MAX, 65536)
        ctypes.CDLL(None).malloc_trim(0)


@cache
def device() -> torch.device:
    """The device of this process, set up for running models."""
    chosen = processes.accelerator().device
    if chosen.type == "cpu":
        keep_freed_memory()
    return chosen
