"""Where independent pieces of work run. The numbers never depend on the choice."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, TypeVar

from threadpoolctl import ThreadpoolController

Shared = TypeVar("Shared")
Result = TypeVar("Result")

_WORTH_THREADS = 100_000  # cells; below it the interpreter's lock costs more than a second core gives


class Workers(Protocol):
    """Runs imputations, fits, folds or repetitions."""

    def map(
        self, task: Callable[[Shared, int], Result], shared: Shared, items: Sequence[int], cells: int
    ) -> Iterator[Result]:
        """Yield `task(shared, item)` for each item, in order.

        `task` is a module-level function that leaves `shared` unchanged, and passes `SERIAL` to anything that
        it calls. `cells` is the size of the table that it works on.
        """


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread: with more, sums change order and results change in their last bits."""
    return _thread_pools().limit(limits=1, user_api="blas")


@dataclass(frozen=True)
class Threads:
    """Threads of this process: `count`, else `GAPFIT_THREADS`, else one for each core that it may use."""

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
        """See `Workers.map`."""
        with one_blas_thread():
            if self.size == 1 or cells < _WORTH_THREADS:
                yield from map(partial(task, shared), items)
            else:
                with ThreadPoolExecutor(self.size) as pool:
                    yield from pool.map(partial(task, shared), items)


SERIAL = Threads(1)
LOCAL = Threads()


def workers_for(scheduler: str | None) -> Workers:
    """The workers of the Dask scheduler at an address or, given none, this process's threads."""
    if scheduler is None:
        return LOCAL
    from gapfit.cluster import Cluster

    return Cluster(scheduler)
