"""Choosing among equivalent kernels by timing them on the user's device.

A choice is made once for each task and stored in the cache folder, where other processes and later runs find it.
Kernels round differently, so a training run also stores the choices in its state, and takes them up when it resumes.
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

_VERSION = 1  # part of the cache's key. Raise it when a kernel is added or changed
_CLEAR_LEAD = 0.92  # a later candidate must take under this share of the time, so that noise seldom decides
_MORE_ROUNDS = 2
_TOLERANCE = 0.05  # relative. It passes the rounding of half precision, and stops a kernel that is wrong
_HOPELESS = 3  # a candidate that is this many times as slow as the best is not timed again

type Trial = Callable[[], Sequence[torch.Tensor]]  # runs a kernel, and gives its results

_choices: dict[str, str] = {}
_is_paused = ContextVar("is_paused", default=False)


def fastest(task: str, candidates: Mapping[str, Trial], device: torch.device) -> str:
    """The name of the candidate that does `task` in the least time. The first is the default, and must work.

    A candidate that fails, or whose results differ from the default's, is passed over.
    """
    key = f"{device.type}: {task}"
    if _is_paused.get():
        return next(iter(candidates))
    if _choices.get(key) not in candidates:
        path = _folder(device) / fingerprint(task)
        with ExitStack() as stack:
            with suppress(OSError, ValueError):  # with a read-only cache, each process times anew
                stack.enter_context(FileLock(path.with_suffix(".lock")))  # the processes of a job then agree
                _choices[key] = path.read_text()
            if _choices.get(key) not in candidates:
                _choices[key] = _race(task, candidates, device)
                with suppress(OSError):
                    path.write_text(_choices[key])
    return _choices[key]


@contextmanager
def paused() -> Iterator[None]:
    """Every task takes its default kernel meanwhile. It is for a pass that only measures memory."""
    with _is_paused.set(True):
        yield


def choices() -> dict[str, str]:
    """The kernel that this process uses for each task so far."""
    return dict(_choices)


def adopt(stored: Mapping[str, str]) -> None:
    """Use the `choices` of an earlier process."""
    _choices.update(stored)


def _folder(device: torch.device) -> Path:
    """Machines may share a home folder, so each kind of device has a folder of its own."""
    if device.type == "cuda":
        hardware: object = torch.cuda.get_device_name(device), torch.backends.cudnn.version()
    else:
        hardware = platform.machine(), dict(torch.cpu.get_capabilities()), torch.get_num_threads()
    return user_cache_path("road-aar") / "kernels" / fingerprint(_VERSION, torch.__version__, hardware)


def _race(task: str, candidates: Mapping[str, Trial], device: torch.device) -> str:
    """The candidates take turns, so that a busy moment of the machine does not count against one alone."""
    times: dict[str, float] = {}
    default = next(iter(candidates))
    expected = candidates[default]()  # a first call also compiles, or plans
    for name, run in candidates.items():
        try:
            if name != default and not all(map(_is_close, run(), expected, strict=True)):
                raise ArithmeticError("its results are not the default's")
            times[name] = _seconds(run, device)
        except Exception as error:  # such as too little memory, or no C compiler for Triton
            if not times:
                raise
            log.debug("%s: %s failed: %s", task, name, error)
    for name in [*times] * _MORE_ROUNDS:
        if times[name] < _HOPELESS * min(times.values()):
            times[name] = min(times[name], _seconds(candidates[name], device))
    log.debug("%s: %s", task, ", ".join(f"{name} {1000 * seconds:.2f} ms" for name, seconds in times.items()))
    return next(name for name, seconds in times.items() if _CLEAR_LEAD * seconds <= min(times.values()))


def _is_close(found: torch.Tensor, expected: torch.Tensor) -> bool:
    error, size = (torch.linalg.vector_norm(each, dtype=torch.float32) for each in (found - expected, expected))
    return bool(error <= _TOLERANCE * size)


def _seconds(run: Trial, device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    run()
    wait()
    return time.perf_counter() - start
