"""Chooses among equivalent kernels by timing them on the user's device.

A task is a string that describes one layer and its input. The choice for each task is made once and stored in the
cache folder, where other processes and later runs find it. Kernels round differently, so a training run also stores
the choices in its training state, and restores them when it resumes.
"""

import logging
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import torch
from filelock import FileLock
from platformdirs import user_cache_path

from road_aar.storage.fingerprints import fingerprint

log = logging.getLogger(__name__)

_VERSION = 1  # part of the cache key; increase it when a kernel is added or changed
# A later candidate must take less than this share of an earlier one's time to win, so that noise seldom decides.
_WINNING_RATIO = 0.92
_EXTRA_ROUNDS = 2
_TOLERANCE = 0.05  # this relative error allows for half-precision rounding, but rejects a wrong kernel
_GIVE_UP_RATIO = 3  # a candidate that is this many times as slow as the best is not timed again

type Trial = Callable[[], Sequence[torch.Tensor]]  # runs a kernel once and returns its results

_choices: dict[str, str] = {}
_is_paused = ContextVar("is_paused", default=False)


def fastest(task: str, candidates: Mapping[str, Trial], device: torch.device) -> str:
    """Return the name of the candidate that performs `task` fastest, timing them only if no choice is cached.

    The first candidate is the default, and must work. A candidate that fails, or whose results differ from the
    default's, is skipped. Inside `paused()`, the default is always returned.
    """
    key = f"{device.type}: {task}"
    if _is_paused.get():
        return next(iter(candidates))
    if _choices.get(key) not in candidates:
        path = _cache_folder(device) / fingerprint(task)
        with ExitStack() as stack:
            with suppress(OSError, ValueError):  # with a read-only cache, each process times anew
                stack.enter_context(FileLock(path.with_suffix(".lock")))  # the lock makes a job's ranks agree
                _choices[key] = path.read_text()
            if _choices.get(key) not in candidates:
                _choices[key] = _time_candidates(task, candidates, device)
                with suppress(OSError):
                    path.write_text(_choices[key])
    return _choices[key]


@contextmanager
def paused() -> Iterator[None]:
    """Make `fastest` return the default kernel without timing, inside the `with` block. Use it to measure memory."""
    with _is_paused.set(True):
        yield


def choices() -> dict[str, str]:
    """Return the name of the kernel that this process has chosen for each task so far."""
    return dict(_choices)


def adopt(stored: Mapping[str, str]) -> None:
    """Make this process use the kernels that `choices()` returned in an earlier process."""
    _choices.update(stored)


def _cache_folder(device: torch.device) -> Path:
    """Return the cache folder for the kernel choices of this hardware and torch version.

    Different machines may share a home folder, so each kind of device has its own cache folder.
    """
    if device.type == "cuda":
        hardware: object = torch.cuda.get_device_name(device), torch.backends.cudnn.version()
    else:
        hardware = platform.machine(), dict(torch.cpu.get_capabilities()), torch.get_num_threads()
    return user_cache_path("road-aar") / "kernels" / fingerprint(_VERSION, torch.__version__, hardware)


def _time_candidates(task: str, candidates: Mapping[str, Trial], device: torch.device) -> str:
    """Check each candidate's results against the first's, time the correct ones, and return the fastest one's name.

    The timing goes in rounds, so that a moment of load on the machine does not count against one candidate alone. In
    a near tie, the earlier candidate wins.
    """
    times: dict[str, float] = {}
    default = next(iter(candidates))
    expected = candidates[default]()  # this is not timed, because a first call also compiles or plans the kernel
    for name, run in candidates.items():
        try:
            if name != default and not all(map(_is_close, run(), expected, strict=True)):
                raise ArithmeticError("its results differ from the default kernel's")
            times[name] = _seconds(run, device)
        except Exception as error:  # such as too little memory, or no C compiler for Triton
            if not times:
                raise
            log.debug("%s: %s failed: %s", task, name, error)
    for name in [*times] * _EXTRA_ROUNDS:
        if times[name] < _GIVE_UP_RATIO * min(times.values()):
            times[name] = min(times[name], _seconds(candidates[name], device))
    log.debug("%s: %s", task, ", ".join(f"{name} {1000 * seconds:.2f} ms" for name, seconds in times.items()))
    return next(name for name, seconds in times.items() if _WINNING_RATIO * seconds <= min(times.values()))


def _is_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Return whether the norm of `found - expected` is within the relative tolerance of the norm of `expected`."""
    error, size = (torch.linalg.vector_norm(each, dtype=torch.float32) for each in (found - expected, expected))
    return bool(error <= _TOLERANCE * size)


def _seconds(run: Trial, device: torch.device) -> float:
    """Call `run` once and return the seconds that it took, including the work that it queued on the device."""
    wait = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    run()
    wait()
    return time.perf_counter() - start
