"""A table's shards, each of which any process can read and bind to the study as all the others are."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from gapfit.core import limits
from gapfit.core.progress import counting, tell
from gapfit.core.records import Event
from gapfit.core.workers import Result, Workers, threads_of
from gapfit.design.formula import Formula
from gapfit.design.model_frame import Problem
from gapfit.errors import ClusterError, StoreError
from gapfit.ingest.raw import Rows, Shard, stacked
from gapfit.study import Study
from gapfit.table import Column

Run = tuple[int, ...]
"""The numbers of some shards that are worked on as one."""

_LARGE = 1_000_000  # cells
_GATHERING = 3  # times the table, while it is put in order and encoded
_WAY_OUT = (
    "Only the `ml` fit of a model whose likelihood is a sum over rows works shard by shard, with fills from a method "
    "that imputes shards apart; docs/large-tables.md lists them. Use those, or fewer rows or columns."
)


@dataclass(frozen=True)
class Shards:
    """Handles on the shards, with the whole table's formula and frozen `columns`. `width` is the source's."""

    handles: tuple[Shard, ...]
    width: int
    study: Study
    formula: Formula
    extra: tuple[str, ...]
    columns: Mapping[str, Column]

    @property
    def singly(self) -> tuple[Run, ...]:
        """Each shard as a run of its own."""
        return tuple((number,) for number in range(len(self.handles)))

    @property
    def all(self) -> Run:
        """The whole table as one run."""
        return tuple(range(len(self.handles)))

    def size(self, run: Run) -> int:
        """How many rows a run has."""
        return sum(len(self.handles[number]) for number in run)

    def rows(self, run: Run, names: Iterable[str] | None = None) -> Rows:
        """A run's rows in the source's order: in all its columns, or at least those of them that are in `names`."""
        if len(run) == 1:
            return self.handles[run[0]].load()
        wanted = None if names is None else set(names)
        cells = self.size(run) * (self.width if wanted is None else len(wanted))
        limits.require_memory(_GATHERING * 8 * cells, f"Gathering {self.size(run):,} rows from their shards", _WAY_OUT)
        parts = (self.handles[number].load() for number in run)
        if wanted is not None:
            parts = (replace(rows, frame=rows.frame[[name for name in rows.frame if name in wanted]]) for rows in parts)
        return stacked(list(parts))

    def bind(self, frame: pd.DataFrame) -> Problem:
        """Any of the table's rows, under the whole table's formula and levels."""
        return Problem.bind(frame, self.study, self.extra, self.columns, self.formula)

    def problem(self, run: Run) -> Problem:
        """A run's rows, bound."""
        return self.bind(self.rows(run).frame)

    def map(
        self,
        task: Callable[[Any, int], Result],
        shared: Any,
        runs: Sequence[Run],
        workers: Workers,
        doing: str,
        *,
        in_turn: bool = False,
    ) -> Iterator[Result]:
        """`task(shared, k)` for the k-th of some runs, in their order, with progress.

        Tasks that use this machine's threads themselves take them `in_turn`. A cluster still runs many at once.
        """
        cells = max(map(self.size, runs)) * self.width
        tell(doing)
        if cells > _LARGE:
            limits.give_back()
        results = workers.map(task, shared, range(len(runs)), 0 if in_turn else cells)
        try:
            for result in counting(results, len(runs), f"{doing}: done shard"):
                yield result
                if in_turn and cells > _LARGE:
                    limits.give_back()
        except StoreError as error:
            if threads_of(workers):
                raise
            raise ClusterError(
                f"A Dask worker cannot use the store: {error} Workers read a long table's shards there, so put it on "
                "S3, or at the same path on every machine."
            ) from None
        if cells > _LARGE:
            limits.give_back()


def merged_events(each: Sequence[Iterable[Event]]) -> tuple[Event, ...]:
    """Several shards' events, each kind once for each column. One that is not alike in them all says whose it is."""
    found: dict[Event, list[int]] = {}
    for number, events in enumerate(each):
        for event in events:
            found.setdefault(event, []).append(number)
    merged, told = [], dict[tuple[str, str | None], int]()
    for event, numbers in found.items():
        if len(numbers) == len(each):
            merged.append(event)
        elif told.setdefault((event.kind, event.column), numbers[0]) == numbers[0]:
            alike = {n for e, ns in found.items() if (e.kind, e.column) == (event.kind, event.column) for n in ns}
            others = f", and likewise in {len(alike) - 1:,} more" * (len(alike) > 1)
            where = f"In shard {numbers[0] + 1:,} of {len(each):,}{others}"
            merged.append(replace(event, message=f"{where}: {event.message}"))
    return tuple(merged)
