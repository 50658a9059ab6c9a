"""Make Ctrl+C and SIGTERM stop the work, wherever they land.

Python raises an interrupt in whatever code is running. Inside a compiled kernel it comes out as a `SystemError`,
and inside a callback it is dropped. So the signal itself is remembered, and its exception is raised again.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


class _Watch(threading.local):
    """Signals reach the main thread alone, so other threads never see an interrupt here."""

    interrupt: BaseException | None = None


_watch = _Watch()


def stop_if_interrupted() -> None:
    """Raise the interrupt that came within `interruptible`, if some code caught or dropped it."""
    if _watch.interrupt is not None:
        raise _watch.interrupt from None


def _remembering(handler: Callable[..., Any], *arguments: Any) -> None:
    try:
        handler(*arguments)
    except BaseException as interrupt:
        _watch.interrupt = interrupt
        raise


@contextmanager
def interruptible() -> Iterator[None]:
    """A block that ends in the interrupt's own exception if one came. The program's signal handlers still decide."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: handler for number in numbers if callable(handler := signal.getsignal(number))}
    stop_if_interrupted()
    for number, handler in handlers.items():
        signal.signal(number, partial(_remembering, handler))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        interrupt, _watch.interrupt = _watch.interrupt, None  # an outer block sees the exception itself
        if interrupt is not None:
            raise interrupt from None
