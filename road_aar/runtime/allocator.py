"""Tunes glibc's malloc to reuse large freed blocks while networks run on the CPU.

By default, glibc returns every large block to the operating system, and a network then spends half its time on page
faults for newly allocated activations. The setting affects the whole process, which may be a user's program, so it
is undone when the work ends. Without glibc, this module has no effect.
"""

import ctypes
import platform
import weakref

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # mallopt(3)
_KEEP_FREED_OPTIONS = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
# glibc adjusts its thresholds dynamically until they are first set, and that cannot be switched back on. These are the
# values that the adjustment reaches in a program that allocates large blocks.
_USUAL_OPTIONS = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_owner_ids: set[int] = set()


def keep_freed_memory(owner: object) -> None:
    """Make malloc keep freed memory for reuse instead of returning it to the operating system.

    The setting is undone once `owner`, and every other object passed to this function, has been garbage-collected.
    """
    _owner_ids.add(id(owner))
    weakref.finalize(owner, _forget_owner, id(owner))
    _set_malloc_options(_KEEP_FREED_OPTIONS)


def hand_back_freed_memory() -> None:
    """Restore malloc's usual settings, and return the freed memory that it kept to the operating system."""
    _set_malloc_options(_USUAL_OPTIONS)
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def _forget_owner(owner_id: int) -> None:
    """Forget a garbage-collected owner, and restore malloc's usual settings if it was the last one."""
    _owner_ids.discard(owner_id)
    if not _owner_ids:
        hand_back_freed_memory()


def _set_malloc_options(options: dict[int, int]) -> None:
    """Pass each option and its value to glibc's `mallopt`. Without glibc, do nothing."""
    if _GLIBC:
        for option, value in options.items():
            _GLIBC.mallopt(option, value)
