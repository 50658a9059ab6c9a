"""Run independent tasks serially or in threads. The results are the same either way."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Protocol, TypeVar

from threadpoolctl import ThreadpoolController

from gapfit.core.limits import free_memory

Shared = TypeVar("Shared")
Result = TypeVar("Result")

_WORTH_THREADS = 100_000  # cells; on a smaller table, contention for the GIL costs more than a second core gains
_WORTH_ASKING, _WORKING_SET = 2_000_000, 64  # cells; and the bytes for each that a task may need


class Resumable:
    """Marks a task's result as one imputation, which a stored run checkpoints so that a restart can skip it.

    A subclass is a dataclass as in `gapfit.core.records`. Within a stage it must depend only on the task's item.
    """


class Workers(Protocol):
    """Runs imputations, fits, folds or repetitions."""

    def map(
        self, task: Callable[[Shared, int], Result], shared: Shared, items: Sequence[int], cells: int
    ) -> Iterator[Result]:
        """Yield `task(shared, item)` for each item, in order.

        `task` is a module-level function that leaves `shared` unchanged, and passes `SERIAL` to anything that
        it calls, unless the tasks run one at a time. `cells` is the size of the table that it works on.
        """


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController()


class _BlasLimit:
    """BLAS has one setting for the whole process, so the first thread in sets it and the last one out restores it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.RLock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.close()


_BLAS = _BlasLimit()


def one_blas_thread() -> _BlasLimit:
    """A context that limits BLAS to one thread. With more, sums change order and results their last bits."""
    return _BLAS


@dataclass(frozen=True)
class Threads:
    """A pool of `count` threads: by default `GAPFIT_THREADS`, else one for each available core."""

    count: int | None = None

    @property
    def size(self) -> int:
        """The number of threads."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        asked = os.environ.get("GAPFIT_THREADS", "")
        return self.count or (int(asked) if asked.isdigit() else 0) or cores

    def map(
        self, task: Callable[[Shared, int], Result], shared: Shared, items: Sequence[int], cells: int
    ) -> Iterator[Result]:
        """See `Workers.map`. Fewer threads run if memory is short."""
        size = self.size if cells < _WORTH_ASKING else min(self.size, max(free_memory() // (_WORKING_SET * cells), 1))
        with one_blas_thread():
            if size == 1 or cells < _WORTH_THREADS:
                yield from map(partial(task, shared), items)
            else:
                with ThreadPoolExecutor(size) as pool:
                    yield from pool.map(partial(task, shared), items)


SERIAL = Threads(1)
LOCAL = Threads()


def threads_of(workers: Workers) -> Threads | None:
    """The threads of this process that some workers are, if they are no cluster."""
    pool = getattr(workers, "workers", workers)  # a stored run's checkpoints wrap it
    return pool if isinstance(pool, Threads) else None
