"""Keep each slow imputation as it finishes, so that a restarted run makes only the rest."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

from gapfit.errors import StoreError
from gapfit.imputation.base import Draw
from gapfit.store.artifacts import Manifest, Store
from gapfit.workers import Result, Shared, Workers

STAGE = "checkpoints"
PATIENCE = 2.0
"""Seconds of work that are cheaper to redo than to write down."""


@dataclass(frozen=True)
class Checkpointed:
    """Workers that store the results of tasks which return a `Draw`, under one stage's version."""

    workers: Workers
    store: Store
    version: str
    resume: bool = True

    def map(
        self, task: Callable[[Shared, int], Result], shared: Shared, items: Sequence[int], cells: int
    ) -> Iterator[Result]:
        """See `Workers.map`."""
        if get_type_hints(task).get("return") is not Draw:
            yield from self.workers.map(task, shared, items, cells)
            return
        stage = f"{STAGE}/{self.version}"
        kept: dict[int, Any] = {}
        if self.resume and self.store.files.find(f"{self.store.home}/{stage}"):
            for item in items:
                with suppress(StoreError):  # absent or damaged, so it is made again
                    kept[item] = self.store.load(stage, str(item), Draw)
        fresh = self.workers.map(task, shared, [item for item in items if item not in kept], cells)
        began, unsaved = time.monotonic(), {}
        for item in items:
            if item in kept:
                yield kept.pop(item)
                continue
            unsaved[item] = result = next(fresh)
            if time.monotonic() - began > PATIENCE:
                while unsaved:
                    number, finished = unsaved.popitem()
                    self.store.save(finished, Manifest(stage, str(number)))
            yield result
        next(fresh, None)  # lets the workers shut down


def clear(store: Store, version: str) -> None:
    """Forget a version's checkpoints, once its whole result is stored."""
    store.files.remove(f"{store.home}/{STAGE}/{version}")
