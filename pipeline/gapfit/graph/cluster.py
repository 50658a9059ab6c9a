"""The workers of a Dask scheduler.

Dask gives up on a job whose scattered data is lost, and drops copies that look spare. So each worker is given a
copy of its own and tasks of its own, and what a lost worker had is handed to the others from here.
"""

import hashlib
import io
import pickle
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from gapfit.core.workers import Result, Shared, one_blas_thread
from gapfit.errors import ClusterError
from gapfit.store import code_version

try:
    import cloudpickle
    import distributed
except ImportError:
    raise ClusterError("A scheduler needs Dask. Install it with: pip install 'gapfit[dask]'") from None

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
"""How long to wait for a scheduler that has no worker to get one."""

_ATTEMPTS = 3  # workers that one task may take down with it
_SEPARATE = 8_192  # bytes; a smaller array is cheaper to send again than to keep track of
_WITHOUT = "or remove `scheduler` to run on this machine"


class Cluster:
    """A connection to a scheduler whose workers have this very gapfit. It closes when it is let go."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._arrays: dict[str, dict[str, distributed.Future]] = {}  # by worker, then by content
        try:
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ClusterError(
                f"No Dask scheduler answers at {address} ({error}). Start one there, {_WITHOUT}."
            ) from None
        weakref.finalize(self, self._client.close)
        self._threads()

    def map(
        self, task: Callable[[Shared, int], Result], shared: Shared, items: Sequence[int], cells: int
    ) -> Iterator[Result]:
        """See `Workers.map`. A result waits on its worker until its turn, and few are made ahead of theirs."""
        parcel = _Parcel(partial(task, shared))
        for worker, held in self._arrays.items():
            self._arrays[worker] = {key: array for key, array in held.items() if key in parcel.arrays}
        calls: dict[str, distributed.Future] = {}
        given: dict[int, tuple[str, distributed.Future]] = {}
        parked: list[tuple[int, str, distributed.Future]] = []  # with a paused worker, which may yet finish them
        losses: Counter[int] = Counter()
        turn = 0
        while turn < len(items):
            threads, paused = self._threads()
            parked = [each for each in parked if each[0] >= turn]
            given |= {position: (worker, future) for position, worker, future in parked if future.status == "finished"}
            for position, (worker, future) in list(given.items()):
                if worker in paused and not future.done():
                    parked.append((position, *given.pop(position)))
                elif worker not in {*threads, *paused} or future.status in ("cancelled", "lost"):
                    del given[position]
                    calls.pop(worker, None)
                    self._arrays.pop(worker, None)
                    losses[position] += 1
            if max(losses.values(), default=0) >= _ATTEMPTS:
                raise ClusterError(
                    f"{_ATTEMPTS} workers of {self.address} were lost on the same task. Each must hold a shard and "
                    "its working copies for each of its threads: give them more memory or fewer threads, or lower "
                    "`shard_rows`."
                )
            idle = Counter(threads) - Counter(worker for worker, future in given.values() if not future.done())
            ahead = range(turn, min(turn + 2 * sum(threads.values()), len(items)))
            for position in (position for position in ahead if position not in given and idle.total()):
                worker = idle.most_common(1)[0][0]
                idle[worker] -= 1
                with self._unless_lost(worker):
                    if worker not in calls:
                        calls[worker] = self._send(parcel, worker)
                    given[position] = worker, self._submit(worker, _run, calls[worker], items[position])
                    continue
                losses[position] += 1
                break
            with suppress(CancelledError):  # its worker is gone, which the next round sees
                if turn in given and given[turn][1].status in ("finished", "error"):
                    yield given[turn][1].result()
                    del given[turn]
                    turn += 1
                else:
                    self._wait([future for _, future in given.values() if not future.done()])

    def _threads(self) -> tuple[dict[str, int], set[str]]:
        """The threads of each worker that takes tasks, and the workers that Dask has paused for lack of memory.

        A worker that is new is first asked for its version.
        """
        deadline = time.monotonic() + WORKER_SECONDS
        while True:
            try:
                threads = self._client.nthreads()
                about = self._client.scheduler_info(n_workers=-1)["workers"]
                paused = {worker for worker in threads if about.get(worker, {}).get("status") == "paused"}
                new = [worker for worker in threads if worker not in self._arrays]
                versions = self._client.run(code_version, workers=new, on_error="return") if new else {}
            except (OSError, RuntimeError, CancelledError):
                raise ClusterError(f"The Dask scheduler at {self.address} stopped answering. Run again.") from None
            for worker, version in versions.items():
                if version == code_version():
                    self._arrays[worker] = {}
                elif not isinstance(version, OSError):  # else it died just now
                    raise ClusterError(
                        f"The Dask worker {worker} does not have this gapfit and its libraries (it has {version}, "
                        f"not {code_version()}). Install the same versions there and restart it, {_WITHOUT}."
                    )
            if ready := {worker: threads[worker] for worker in threads.keys() & self._arrays.keys() - paused}:
                return dict(sorted(ready.items())), paused
            if any(about[worker]["metrics"].get("task_counts", {}).get("executing") for worker in paused):
                deadline = time.monotonic() + WORKER_SECONDS  # it will have memory again when its task ends
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The Dask scheduler at {self.address} has had no worker for {WORKER_SECONDS} s. "
                    + "Those that it has are paused: give them more memory. " * bool(paused)
                    + f"Start some with `dask worker {self.address}`, {_WITHOUT}."
                )
            time.sleep(0.2)

    @contextmanager
    def _unless_lost(self, worker: str) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError):
            self._arrays.pop(worker, None)

    def _send(self, parcel: "_Parcel", worker: str) -> distributed.Future:
        """Put a call together on a worker, sending only the arrays that it does not hold yet."""
        held = self._arrays[worker]
        lacking = [key for key in parcel.arrays if key not in held or held[key].status != "finished"]
        pieces = [parcel.outline, *(parcel.arrays[key] for key in lacking)]
        outline, *sent = self._client.scatter(pieces, workers=[worker], hash=False, timeout=CONNECT_SECONDS)
        held.update(zip(lacking, sent, strict=True))
        return self._submit(worker, _unpack, outline, {key: held[key] for key in parcel.arrays})

    def _submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> distributed.Future:
        return self._client.submit(function, *arguments, workers=[worker], pure=False)

    def _wait(self, running: list[distributed.Future]) -> None:
        """Wait for a task to end, but for a second at most, since a worker may come or go."""
        if running:
            with self._client.as_current(), suppress(TimeoutError):
                distributed.wait(running, timeout=1, return_when="FIRST_COMPLETED")


class _Parcel(cloudpickle.Pickler):
    """A pickled value in two parts: its large `arrays`, by a hash of their content, and the `outline` of the rest."""

    def __init__(self, value: Any) -> None:
        file = io.BytesIO()
        super().__init__(file)
        self.arrays: dict[str, np.ndarray] = {}
        self.dump(value)
        self.outline = file.getvalue()

    def persistent_id(self, value: Any) -> str | None:
        if type(value) is not np.ndarray or value.dtype.kind not in "biuf" or value.nbytes < _SEPARATE:
            return None
        content = hashlib.sha256(repr((value.dtype, value.shape, value.flags.f_contiguous)).encode())
        content.update(value.ravel("A").data)
        self.arrays[content.hexdigest()] = value
        return content.hexdigest()


def _unpack(outline: bytes, arrays: dict[str, np.ndarray]) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(outline))
    # An array comes off the wire at any address, and compiled loops need it aligned.
    unpickler.persistent_load = lambda key: np.require(arrays[key], requirements="A")  # type: ignore[method-assign]
    return unpickler.load()


def _run(call: Callable[[int], Result], item: int) -> Result:
    with one_blas_thread():
        return call(item)
