"""Keep each imputation soon after it finishes, so that a restarted run makes only the rest."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

from gapfit.core.workers import Result, Resumable, Shared, Workers
from gapfit.errors import StoreError
from gapfit.store.artifacts import Manifest, Store

STAGE = "checkpoints"
PATIENCE = 1.0
"""Seconds between writes. Work that is all done sooner is cheaper to redo than to write down."""


@dataclass(frozen=True)
class Checkpointed:
    """Workers that store the results of tasks which return a `Resumable`, under one stage's version."""

    workers: Workers
    store: Store
    version: str
    resume: bool = True

    @property
    def _stage(self) -> str:
        return f"{STAGE}/{self.version}"

    def map(
        self, task: Callable[[Shared, int], Result], shared: Shared, items: Sequence[int], cells: int
    ) -> Iterator[Result]:
        """See `Workers.map`."""
        kind = get_type_hints(task).get("return")
        if not (isinstance(kind, type) and issubclass(kind, Resumable)):
            yield from self.workers.map(task, shared, items, cells)
            return
        kept: dict[int, Any] = {}
        if self.resume and self.store.files.find(f"{self.store.home}/{self._stage}"):
            for item in items:
                with suppress(StoreError):  # absent or damaged, so it is made again
                    kept[item] = self.store.load(self._stage, str(item), kind)
        fresh = self.workers.map(task, shared, [item for item in items if item not in kept], cells)
        with self._saving() as unsaved:
            for item in items:
                if item in kept:
                    yield kept.pop(item)
                else:
                    unsaved.append((item, result := next(fresh)))
                    yield result
            next(fresh, None)  # lets the workers shut down

    @contextmanager
    def _saving(self) -> Iterator[deque[tuple[int, Any]]]:
        """A queue that a thread of its own empties, so that no result waits for the next one to be saved."""
        unsaved: deque[tuple[int, Any]] = deque()
        over = threading.Event()

        def save() -> None:
            while unsaved:
                item, result = unsaved.popleft()
                with suppress(StoreError):  # saving the whole result will say what is wrong with the store
                    self.store.save(result, Manifest(self._stage, str(item)))

        def keep_saving() -> None:
            if not over.wait(PATIENCE):
                save()
                while not over.wait(PATIENCE):
                    save()
                save()

        saver = threading.Thread(target=keep_saving, daemon=True)
        saver.start()
        try:
            yield unsaved
        finally:
            over.set()
            saver.join()


def clear(store: Store, version: str) -> None:
    """Forget a version's checkpoints, once its whole result is stored."""
    store.files.remove(f"{store.home}/{STAGE}/{version}")
