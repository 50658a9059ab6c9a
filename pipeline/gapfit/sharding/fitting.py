"""The `fits/<variant>` stage of a sharded table, for a model whose likelihood is a sum over its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.lockstep import Lockstep
from gapfit.core.records import Array
from gapfit.core.workers import Resumable, Workers, one_blas_thread
from gapfit.design import Coding, Part
from gapfit.design.learning import refilled
from gapfit.design.model_frame import Problem
from gapfit.design.totals import Totals
from gapfit.errors import DataError, FitError
from gapfit.expressions import not_applicable
from gapfit.fitting import Fitter, Variant
from gapfit.fitting.registry import DEFAULT_FIT, Selected, fit_named
from gapfit.fitting.weights import Weighting
from gapfit.imputation import Imputed, MultipleOptions
from gapfit.models import Estimate, Response
from gapfit.models.summed import Block, SummedTable, Sums, added, fit_by_sums, is_summed
from gapfit.sharding.design import ShardedTable
from gapfit.sharding.imputing import imputes_apart, on_run
from gapfit.sharding.shards import Run, Shards
from gapfit.sharding.weights import weighting_of
from gapfit.table import Table

_GUIDES = 2_000  # rows of the sample, besides the witnesses
_PIECE, _PIECE_ROWS = 1 << 20, 20_000  # the cells of a design that is built at once, and its fewest rows
_AT_ONCE = 1 << 22  # entries of the information matrices that one pass finds


def fits_by_sums(variant: Variant, problem: Problem) -> bool:
    """Whether a variant can be fitted and tested a shard at a time. Any other is given the whole table."""
    method, options = variant.method, variant.options
    refits = isinstance(options, MultipleOptions) and (options.tipping or options.joint_test == "D3")
    has_tables = imputes_apart(variant) or (method.impute is None and method.estimate is None)
    is_plain = variant.fit is fit_named(DEFAULT_FIT) and not problem.formula.random
    return is_plain and has_tables and not refits and is_summed(problem.family)


@dataclass(frozen=True)
class _Coded(Fitter):
    """One run's completed tables, under the whole table's coding."""

    known_coding: Coding | None = None

    @cached_property
    def coding(self) -> Coding:
        assert self.known_coding is not None
        return self.known_coding


@dataclass(frozen=True)
class _Tables:
    """A variant's completed tables, as any process can read them."""

    shards: Shards
    variant: Variant
    imputed: Imputed
    weighting: Weighting
    outcome_is_filled: bool
    coding: Coding | None = None

    @property
    def runs(self) -> tuple[Run, ...]:
        return tuple(part.run for part in self.imputed.shards) or self.shards.singly

    def table(self, fitter: Fitter, item: int, imputation: int, *, fills: bool) -> Table:
        """The fitted rows of one of a run's completed tables. Without `fills`, only its outcome need be complete."""
        table = fitter.problem.table
        if self.imputed.shards and (fills or self.outcome_is_filled):
            table = on_run(self.imputed, self.imputed.shards[item], imputation).complete(table, 0)
        return table.take(fitter.rows)

    def fitter(self, item: int, *, fills: bool = True) -> Fitter:
        """Of one run. Without `fills` it has at most the first imputation, which decides the rows."""
        imputed = replace(self.imputed, shards=())
        if self.imputed.shards and (fills or self.outcome_is_filled):
            imputed = on_run(imputed, self.imputed.shards[item], None if fills else 0)
        problem = self.shards.problem(self.runs[item])
        return _Coded(problem, self.variant, imputed, known_weighting=self.weighting, known_coding=self.coding)


@dataclass(frozen=True)
class _Question:
    """A summand's total over one completed table. Two that have the same `key` are the same."""

    key: tuple[Any, ...]
    imputation: int = field(compare=False)
    reads_design: bool = field(compare=False)
    summand: Callable[..., Sums] = field(compare=False)
    arguments: tuple[Any, ...] = field(compare=False)


@dataclass(frozen=True)
class Answers(Resumable):
    """One run's part of each sum that a pass asks for."""

    sums: tuple[dict[str, Array], ...]


_Pass = tuple[_Tables, np.ndarray, Sequence[_Question]]


def _answer(shared: _Pass, item: int) -> Any:
    """All the questions in one visit, with one completed table in memory at a time."""
    tables, centre, questions = shared
    fitter, sums = tables.fitter(item, fills=False), {question: Sums() for question in questions}
    pieces = _pieces(fitter)
    for imputation in dict.fromkeys(question.imputation for question in questions):
        own = [question for question in questions if question.imputation == imputation]
        table = tables.table(fitter, item, imputation, fills=any(question.reads_design for question in own))
        response = fitter.response(table)
        for rows in pieces:
            some = Table(
                table.columns, {name: values[rows] for name, values in table.values.items()}, len(response.y[rows])
            )
            block = Block(partial(fitter.coding.matrix, some), response.take(rows), centre)
            for question in own:
                sums[question] = added(sums[question], block.sums(question.summand, fitter.family, *question.arguments))
    return Answers(tuple({name: np.asarray(value) for name, value in sums[each].items()} for each in questions))


def _pieces(fitter: Fitter) -> list[Any]:
    """The fitted rows as slices or positions, in pieces of whole clusters whose designs need no fresh memory."""
    n, width = int(fitter.rows.sum()), len(fitter.coding.terms)
    count = -(-n // max(_PIECE // max(width, 1), _PIECE_ROWS))
    if not (fitter.problem.study.cluster and count > 1):
        return [slice(n * k // count, n * (k + 1) // count) for k in range(count)]
    piece = pd.factorize(fitter.problem.table[fitter.problem.study.cluster][fitter.rows])[0] % count
    return [np.flatnonzero(piece == k) for k in range(count)]


def _answer_and_keep(shared: _Pass, item: int) -> Answers:
    """The same, but its annotation tells a stored run to keep it until the stage is done."""
    return _answer(shared, item)


def _apply(shared: tuple[_Tables, Callable[..., Any], tuple[Any, ...], bool], item: int) -> Any:
    tables, function, arguments, fills = shared
    return function(tables.fitter(item, fills=fills), *arguments)


def _totals(fitter: Fitter, parts: Sequence[Part]) -> Totals:
    return Totals.of(parts, fitter.problem.table.take(fitter.rows))


def _completed_totals(fitter: Fitter, parts: Sequence[Part], count: int) -> Totals:
    return reduce(add, (Totals.of(parts, fitter.table(i)) for i in range(count)))


@dataclass(frozen=True)
class ShardedFitter(Fitter):
    """A `Fitter` whose coding, estimates and totals are those of every row of the table `sharded`.

    Its `problem`, `imputed`, `rows` and `data` are those of the first run of shards, which is a random sample.
    """

    sharded: ShardedTable = field(kw_only=True)
    tables: _Tables = field(kw_only=True)
    workers: Workers = field(kw_only=True)
    known: dict[str, Any] = field(kw_only=True)

    @classmethod
    def of(
        cls,
        sharded: ShardedTable,
        variant: Variant,
        imputed: Imputed,
        workers: Workers,
        known: dict[str, Any],
    ) -> "ShardedFitter":
        """`known` keeps what takes a pass to find, for the variant's next fitter. It may come with the `coding`."""
        shards, outline = sharded.shards, sharded.outline
        sent = Imputed(imputed.m, shards=imputed.shards)
        tables = _Tables(shards, variant, sent, Weighting("model"), outline.outcome in imputed.holes)
        run = tables.runs[0]
        problem = sharded.bind(sharded.sample if run == shards.all[: sharded.survey.sample] else shards.rows(run).frame)
        own = on_run(imputed, imputed.shards[0]) if imputed.shards else imputed
        return cls(problem, variant, own, sharded=sharded, tables=tables, workers=workers, known=known)

    def once(self, name: str, find: Callable[[], Any]) -> Any:
        """What `find` gives, which is kept for the variant's later fitters."""
        if name not in self.known:
            self.known[name] = find()
        return self.known[name]

    def _each(
        self, tables: _Tables, doing: str, function: Callable[..., Any], *arguments: Any, fills: bool = False
    ) -> Any:
        return tables.shards.map(_apply, (tables, function, arguments, fills), tables.runs, self.workers, doing)

    @property
    def outline(self) -> Problem:
        return self.sharded.outline

    @property
    def averages(self) -> dict[str, float]:
        return self.sharded.survey.averages

    @property
    def has_fills(self) -> bool:
        """Whether its completed tables differ from the table."""
        return bool(self.tables.imputed.holes)

    @cached_property
    def weighting(self) -> Weighting:
        return self.once("weighting", lambda: weighting_of(self.sharded, self.workers))

    @cached_property
    def _outline_rows(self) -> np.ndarray:
        """Which of the outline's rows would enter the fit."""
        outline = self.outline
        if self.variant.method.rows == "complete":
            return outline.is_complete
        if self.keeps_outcomes and self.tables.outcome_is_filled:
            return outline.has_outcome | ~not_applicable(outline.table, str(outline.outcome))
        return outline.has_outcome

    @cached_property
    def coding(self) -> Coding:
        return self.once("coding", self._learn_coding)

    def _learn_coding(self) -> Coding:
        tables, method, rows = self.tables, self.variant.method, self._outline_rows
        if not rows.any():
            total = tables.shards.size(tables.shards.all)
            raise DataError(f"None of the {total:,} rows is complete, so there is nothing left to fit.")
        coding = self.sharded.coding(
            rows,
            lambda parts: reduce(add, self._each(tables, "coding", _totals, parts)),
            informative=method.informative,
        )
        moved = [part for part in coding.parts if method.multiple and self.is_refilled(part, tables.imputed.holes)]
        if not moved:
            return coding
        each = self._each(tables, "coding", _completed_totals, moved, min(self.imputed.m, 5), fills=True)
        totals, table = reduce(add, each), self.outline.table.take(rows)
        parts = (refilled(coding, part, [table], totals) if part in moved else part for part in coding.parts)
        return replace(coding, parts=tuple(parts))

    @cached_property
    def _ready_tables(self) -> _Tables:
        return replace(self.tables, weighting=self.weighting, coding=self.coding)

    def total(self, function: Callable[..., dict[Any, Any]], *arguments: Any, fills: bool = False) -> dict[Any, Any]:
        totals: dict[Any, Any] = {}
        for own in self._each(self._ready_tables, "counting", function, *arguments, fills=fills):
            totals |= {key: totals[key] + value if key in totals else value for key, value in own.items()}
        return totals

    def outline_data(self) -> tuple[np.ndarray, Response]:
        """The design and the response of the witnesses and of some of the sample. Holes have the coding's fills."""
        rows, sampled = self._outline_rows & self.outline.has_outcome, len(self.sharded.sample)
        rows[:sampled] &= np.arange(sampled) % (1 + sampled // _GUIDES) == 0
        table = self.outline.table.take(rows)
        return self.coding.matrix(table), self.response(table)

    def spanning_rows(self, imputation: int) -> np.ndarray:
        """The first run's, and the witnesses that need no fill, which have the levels that it lacks."""
        rows = self._outline_rows & (self.outline.is_complete if self.has_fills else self.outline.has_outcome)
        rows[: len(self.sharded.sample)] = False
        table = self.outline.table.take(rows)
        x, weights = self.coding.matrix(table), self.response(table).weights
        return np.vstack([super().spanning_rows(imputation), x if weights is None else x[weights > 0]])

    def _learn(self, workers: Workers) -> Selected:
        """The sample's fit starts the first table's, and that all the others, which share their passes."""
        try:
            with one_blas_thread():
                start = self.fit_design(*self.data(0))
        except FitError:  # which the whole table may not deserve
            start = None
        m = self.imputed.m
        found = self.summed(range(m if self.has_fills else 1), start, _answer_and_keep)
        return Selected(found * (m // len(found)))

    def summed(
        self,
        imputations: Sequence[int],
        start: Estimate | None,
        task: Callable[[_Pass, int], Answers] = _answer,
        more: tuple[np.ndarray, Response] | None = None,
    ) -> tuple[Estimate, ...]:
        """The fits to some completed tables, with any `more` rows: a design and its response."""
        tables, family, names = self._ready_tables, self.family, self.coding.names
        x, response = self.outline_data()
        centre, guide = SummedTable.guided_by(x, names, family)
        extra = more and Block(lambda: more[0], more[1], centre)
        passes = iter(range(1, 1 << 30))

        def one_pass(questions: Sequence[_Question]) -> list[Sums]:
            totals: list[Sums] = [extra.sums(q.summand, family, *q.arguments) if extra else {} for q in questions]
            doing = f"fitting, pass {next(passes)}"
            for answers in tables.shards.map(task, (tables, centre, questions), tables.runs, self.workers, doing):
                totals = list(map(added, totals, answers.sums))
            return totals

        steps: Lockstep[_Question, Sums] = Lockstep(one_pass)

        def ask(imputation: int, reads_design: bool, summand: Callable[..., Sums], *arguments: Any) -> Sums:
            imputation *= reads_design or tables.outcome_is_filled
            key = (imputation, summand, *(np.asarray(each).tobytes() for each in arguments))
            return steps.ask(_Question(key, imputation, reads_design, summand, arguments))

        def table(i: int) -> SummedTable:
            clustered, sums = response.cluster is not None, (partial(ask, i, reads) for reads in (True, False))
            return SummedTable(family, names, centre, guide, response.levels, clustered, *sums)

        def fit(i: int, start: Estimate | None, like: SummedTable | None) -> Estimate:
            try:
                return fit_by_sums(table(i), start, like)
            except FitError as error:
                if self.imputed.m == 1:
                    raise
                raise FitError(f"In imputation {i + 1} of {self.imputed.m}: {error.marked}") from None

        first, *rest = imputations
        with one_blas_thread():
            found = steps.run(partial(fit, first, start, None))
            size = max(_AT_ONCE // max(len(found[0].terms), 1) ** 2, 1)
            for some in (rest[k : k + size] for k in range(0, len(rest), size)):
                found += steps.run(*(partial(fit, i, found[0], table(first)) for i in some))
                steps.forget(lambda question: question.reads_design and question.imputation != first)
        return tuple(found)
