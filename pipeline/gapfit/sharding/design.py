"""The `design` stage of a sharded table, and the views of that table which the later stages take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np
import pandas as pd

from gapfit.core.records import Event
from gapfit.core.workers import Workers
from gapfit.design import Coding, Design, Part, learn_for_rows
from gapfit.design.model_frame import Problem, needed_columns, require_observed, resolve_formula
from gapfit.design.references import with_references
from gapfit.design.survey import Survey
from gapfit.design.totals import Totals
from gapfit.ingest import Raw
from gapfit.sharding.shards import Shards
from gapfit.sharding.surveying import source_columns, survey
from gapfit.sharding.witnesses import frozen
from gapfit.study import Study
from gapfit.table import Column


@dataclass(frozen=True)
class ShardedTable:
    """A sharded table under one set of columns.

    Attributes
    ----------
    sample, places
        The rows of the first shards, which are a random sample of whole clusters, and their positions in the table.
    outline
        Those rows and then the survey's witnesses, bound. It has every level, every kind of blank and every extreme.
    """

    shards: Shards
    survey: Survey
    sample: pd.DataFrame
    places: np.ndarray
    outline: Problem

    @classmethod
    def of(
        cls, raw: Raw, study: Study, extra: tuple[str, ...], workers: Workers, known: Survey | None = None
    ) -> "ShardedTable":
        """Survey a table, unless its survey is `known`."""
        formula, events = resolve_formula(study, raw.frame)
        shards = Shards(raw.shards, raw.frame.shape[1], study, formula, extra, {})
        found = known or survey(shards, raw.frame, workers)
        sample = (rows := raw.first if found.sample == 1 else shards.rows(shards.all[: found.sample])).frame
        outline = shards.bind(pd.concat([sample[list(found.witnesses)], found.witnesses], ignore_index=True))
        sizes = {label: pd.Series(own[1], own[0]) for label, own in found.level_sizes.items()}
        formula, chosen = with_references(outline.formula, study, outline.table, outline.has_outcome, sizes)
        outline = replace(outline, formula=formula, events=(*events, *chosen, *found.events))
        return cls(replace(shards, formula=formula, columns=frozen(outline)), found, sample, rows.places, outline)

    @cached_property
    def whole(self) -> Problem:
        """Every row, in the source's order and all in memory."""
        rows = self.shards.rows(self.shards.all, source_columns(self.shards, self.sample))
        return self.bind(rows.frame)

    def bind(self, frame: pd.DataFrame) -> Problem:
        """Some of the rows, with the whole table's events."""
        return replace(self.shards.bind(frame), events=self.outline.events)

    def coding(self, rows: np.ndarray, totals: Callable[[Sequence[Part]], Totals], *, informative: bool) -> Coding:
        """The coding of the rows that a mask of the outline's stands for. `totals` sums its parts over all of those."""
        shape = learn_for_rows(self.outline, rows, informative=informative)
        return learn_for_rows(self.outline, rows, informative=informative, totals=totals(shape.parts))


def _totals_with_outcome(shared: tuple[Shards, Sequence[Part]], number: int) -> Totals:
    shards, parts = shared
    problem = shards.problem((number,))
    return Totals.of(parts, problem.table.take(problem.has_outcome))


class ShardedDesign(Design):
    """A sharded table's design, each part of which is made only if it is read, unless it was `stored`."""

    def __init__(self, raw: Raw, study: Study, workers: Workers, stored: Design | None = None) -> None:
        self._source, self._stored = (raw, study, workers), stored
        table = ShardedTable.of(raw, study, (), workers, stored.survey if stored else None)
        require_observed(table.outline)
        self._tables: dict[tuple[str, ...], ShardedTable] = {(): table}

    def table(self, extra: tuple[str, ...] = ()) -> ShardedTable:
        """The table with any `extra` columns that a method asks for. New ones need a survey of their own."""
        (raw, study, workers), plain = self._source, self._tables[()]
        formula = plain.shards.formula
        if needed_columns(study, formula, extra) == needed_columns(study, formula):
            return plain
        if extra not in self._tables:
            self._tables[extra] = ShardedTable.of(raw, study, extra, workers)
        return self._tables[extra]

    def computed(self) -> Design:
        """The design as it is stored: without its matrix, which the coding gives again from any shard."""
        return Design(self.columns, self.coding, pd.DataFrame(), self.events, self.survey)

    def bind(self, frame: pd.DataFrame, study: Study, extra: tuple[str, ...] = ()) -> Problem:
        return self.table(extra).bind(frame)

    @cached_property
    def survey(self) -> Survey:
        return self.table().survey

    @cached_property
    def columns(self) -> dict[str, Column]:
        return dict(self.table().shards.columns)

    @cached_property
    def coding(self) -> Coding:
        if self._stored:
            return self._stored.coding
        shards, outline, workers = self.table().shards, self.table().outline, self._source[2]

        def totals(parts: Sequence[Part]) -> Totals:
            return reduce(add, shards.map(_totals_with_outcome, (shards, parts), shards.singly, workers, "coding"))

        return self.table().coding(outline.has_outcome, totals, informative=True)

    @cached_property
    def matrix(self) -> pd.DataFrame:
        whole = self.table().whole
        index = pd.RangeIndex(whole.table.n_rows, name="row")[rows := whole.has_outcome]
        return pd.DataFrame(self.coding.matrix(whole.table.take(rows)), index, list(self.coding.names), copy=False)

    @cached_property
    def events(self) -> tuple[Event, ...]:
        table = self.table()
        curved = any(part.curve for part in self.coding.parts)
        message = f"Centres, scales and knots come from a random {len(table.sample):,} rows, and the extremes of all."
        return (*table.outline.events, *self.coding.events, *[Event("sample", message)] * curved)
