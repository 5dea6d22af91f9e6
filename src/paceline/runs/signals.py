"""Ctrl-C and SIGTERM, held back until a run can be saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Generator
from typing import Any


@contextlib.contextmanager
def noticing_signals() -> Generator[list[int]]:
    """Record signals for the loop to act on. Only a SIGINT that follows another signal interrupts at once.

    Schedulers repeat SIGTERM while a job saves, so that never interrupts.
    """
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        received.append(number)
        if len(received) > 1 and number == signal.SIGINT:
            raise KeyboardInterrupt

    with _handling(note):
        yield received


class Signalled(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def raising_signals() -> contextlib.AbstractContextManager[None]:
    """Either one interrupts, so that what has been started elsewhere can be stopped too."""

    def interrupt(number: int, frame: Any) -> None:
        raise Signalled(number)

    return _handling(interrupt)


@contextlib.contextmanager
def _handling(handler: Callable[[int, Any], None]) -> Generator[None]:
    # Only the main thread may handle signals.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each or signal.SIG_DFL)
