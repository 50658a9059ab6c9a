"""How far work on a large table has got. Whoever runs the work may listen; otherwise it is logged."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from gapfit.core.interrupts import stop_if_interrupted

Item = TypeVar("Item")

_LISTENER: ContextVar[Callable[[str], None]] = ContextVar("progress", default=logging.getLogger("gapfit").info)


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Within the block, `listener` gets what this thread tells."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def tell(message: str) -> None:
    """Say what is being done now, in a few words that hold no cell's value."""
    stop_if_interrupted()
    _LISTENER.get()(message)


def counting(items: Iterable[Item], total: int, doing: str) -> Iterator[Item]:
    """The items, telling of each as in "checking shard 2 of 20". Nothing is told of a single one."""
    for number, item in enumerate(items, 1):
        if total > 1:
            tell(f"{doing} {number:,} of {total:,}")
        yield item
