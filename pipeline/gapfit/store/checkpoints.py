"""Keep each imputation or shard soon after it finishes, so that a restarted run makes only the rest."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, get_args, get_origin, get_type_hints

from gapfit.core.lazy import Lazy
from gapfit.core.workers import Result, Resumable, Shared, Workers
from gapfit.errors import StoreError
from gapfit.store.artifacts import Manifest, Store
from gapfit.store.shelf import Part, Shelf

STAGE = "checkpoints"
PATIENCE = 1.0
"""Seconds between writes. Work that is all done sooner is cheaper to redo than to write down."""


@dataclass(frozen=True)
class Checkpointed:
    """Workers that keep some tasks' results under one stage's version.

    Those are a `Resumable`, and a `Lazy` part that the task has put in the store itself. A stage that is run again must
    make its calls of `map` in the same order.
    """

    workers: Workers
    store: Store
    version: str
    resume: bool = True
    _calls: Iterator[int] = field(default_factory=count)

    @property
    def _stage(self) -> str:
        return f"{STAGE}/{self.version}"

    def map(
        self, task: Callable[[Shared, int], Result], shared: Shared, items: Sequence[int], cells: int
    ) -> Iterator[Result]:
        """See `Workers.map`."""
        kind = get_type_hints(task).get("return")
        if get_origin(kind) is Lazy:
            return self._parts(task, shared, items, cells, get_args(kind)[0])
        if isinstance(kind, type) and issubclass(kind, Resumable):
            return self._results(task, shared, items, cells, kind)
        return self.workers.map(task, shared, items, cells)

    def _parts(self, task: Callable[..., Any], shared: Any, items: Sequence[int], cells: int, kind: type) -> Iterator:
        """Each task notes its own part, so that none is lost while it waits for its turn."""
        files, place = self.store.files, f"{self.store.home}/{self._stage}/{next(self._calls)}"
        kept: dict[int, Lazy[Any]] = {}
        for item in items if self.resume else ():
            with suppress(StoreError, KeyError):  # damaged, so it is made again
                if note := files.read_json(f"{place}-{item}.json"):
                    shelf = Shelf(files, note["folder"], note["checksums"])
                    for name in shelf.checksums:
                        shelf.read(name)
                    kept[item] = shelf.part(note["fields"], kind)
        fresh = self.workers.map(_noted, (task, shared, place), [item for item in items if item not in kept], cells)
        for item in items:
            yield kept[item] if item in kept else next(fresh)
        next(fresh, None)  # lets the workers shut down

    def _results(self, task: Callable[..., Any], shared: Any, items: Sequence[int], cells: int, kind: type) -> Iterator:
        call, kept = next(self._calls), dict[int, Any]()
        if self.resume and self.store.files.find(f"{self.store.home}/{self._stage}"):
            for item in items:
                with suppress(StoreError):  # absent or damaged, so it is made again
                    kept[item] = self.store.load(self._stage, f"{call}-{item}", kind)
        fresh = self.workers.map(task, shared, [item for item in items if item not in kept], cells)
        with self._saving() as unsaved:
            for item in items:
                if item in kept:
                    yield kept.pop(item)
                else:
                    unsaved.append((f"{call}-{item}", result := next(fresh)))
                    yield result
            next(fresh, None)  # lets the workers shut down

    @contextmanager
    def _saving(self) -> Iterator[deque[tuple[str, Any]]]:
        """A queue that a thread of its own empties, so that no result waits for the next one to be saved."""
        unsaved: deque[tuple[str, Any]] = deque()
        over = threading.Event()

        def save() -> None:
            while unsaved:
                name, result = unsaved.popleft()
                with suppress(StoreError):  # saving the whole result will say what is wrong with the store
                    self.store.save(result, Manifest(self._stage, name))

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


def _noted(shared: tuple[Callable[..., Any], Any, str], item: int) -> Any:
    task, own, place = shared
    if isinstance(part := task(own, item), Part):
        note = {"folder": part.shelf.folder, "checksums": dict(part.shelf.checksums), "fields": part.fields}
        part.shelf.files.write_json(f"{place}-{item}.json", note)
    return part


def clear(store: Store, version: str) -> None:
    """Forget a version's checkpoints, once its whole result is stored."""
    store.files.remove(f"{store.home}/{STAGE}/{version}")
