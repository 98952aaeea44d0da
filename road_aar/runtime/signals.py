"""Ctrl-C and SIGTERM, put off until the work in hand can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from road_aar.runtime import distributed


@contextmanager
def handled_by(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Only the main thread can take signals."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def put_off() -> Iterator[Callable[[], None]]:
    """Gives a check, which all processes call together. Once any has had a signal, it raises `KeyboardInterrupt`."""
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        # A launcher passes Ctrl-C on, so only a lone process can tell that a second one is meant.
        if received and number == signal.SIGINT and distributed.count() == 1:
            raise SystemExit(130)
        received.append(number)

    def check() -> None:
        if any(distributed.on_each(lambda: bool(received))):
            raise KeyboardInterrupt

    with handled_by(note):
        yield check
        check()
