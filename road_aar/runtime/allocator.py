"""Having glibc reuse large blocks while networks run on the CPU.

By default it hands each back to the system, and a network then spends half its time on the page faults of fresh
activations. The setting holds for the whole process, which may be a user's program, so it ends with the work.
"""

import ctypes
import platform
import weakref

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # mallopt(3)
_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
# The thresholds cannot be set to adapt again. These are the values that they adapt to among large blocks.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_owners: set[int] = set()


def keep_freed_memory(owner: object) -> None:
    """Until `owner` and all others are gone."""
    _owners.add(id(owner))
    weakref.finalize(owner, _release, id(owner))
    _set(_KEEPING)


def hand_back_freed_memory() -> None:
    _set(_USUAL)
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def _release(owner: int) -> None:
    _owners.discard(owner)
    if not _owners:
        hand_back_freed_memory()


def _set(options: dict[int, int]) -> None:
    if _GLIBC:
        for option, value in options.items():
            _GLIBC.mallopt(option, value)
