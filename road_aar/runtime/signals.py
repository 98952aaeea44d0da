"""Defers Ctrl-C and SIGTERM until the current work can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from road_aar.runtime import distributed


@contextmanager
def handled_by(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Install `handler` for SIGINT and SIGTERM inside the `with` block, and restore the previous handlers after it.

    Outside the main thread this does nothing, because only the main thread can handle signals.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handlers = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in previous_handlers.items():
            signal.signal(number, previous)


@contextmanager
def defer_interrupts() -> Iterator[Callable[[], None]]:
    """Defer Ctrl-C and SIGTERM inside the `with` block, and yield a function that checks whether one has arrived.

    All ranks must call that function together. It raises `KeyboardInterrupt` on every rank once any rank has
    received a signal, and it is called once more when the block ends. In a single-process run, a second Ctrl-C exits
    at once.
    """
    received: list[int] = []

    def record_signal(number: int, _: FrameType | None) -> None:
        # A launcher forwards Ctrl-C to its ranks, so they can receive one key press twice. Only in a single-process
        # run does a second SIGINT mean that the user pressed Ctrl-C again.
        if received and number == signal.SIGINT and distributed.count() == 1:
            raise SystemExit(130)
        received.append(number)

    def raise_if_interrupted() -> None:
        if any(distributed.gather_from_ranks(lambda: bool(received))):
            raise KeyboardInterrupt

    with handled_by(record_signal):
        yield raise_if_interrupted
        raise_if_interrupted()
