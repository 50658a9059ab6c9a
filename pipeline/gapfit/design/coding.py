"""The frozen recipe that turns a table into a design matrix, in training and at scoring alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Literal

import numpy as np

from gapfit.core import limits
from gapfit.core.records import Event
from gapfit.design.curves import Curve
from gapfit.design.model_frame import require_defined
from gapfit.expressions import expression, not_applicable
from gapfit.study.columns import reason_column
from gapfit.table import Table


@dataclass(frozen=True)
class BlankKind:
    """One kind of blank in one factor, which an indicator column marks.

    Attributes
    ----------
    source
        The factor's expression.
    kind
        `not_applicable`: one of its inputs is a structural blank. `reason`: its column held a code with this
        `reason`. `missing`: any other blank, which is to say neither structural nor with a reason in `others`.
    """

    source: str
    kind: Literal["missing", "reason", "not_applicable"] = "missing"
    reason: str | None = None
    others: tuple[str, ...] = ()

    def mask(self, table: Table) -> np.ndarray:
        """Mask of the rows that have such a blank, shape (n,)."""
        source = expression(self.source)
        rows = np.isnan(source.evaluate(table))
        structural = np.zeros(table.n_rows, bool)
        for name in source.variables:
            if table.columns[name].applies_when:
                structural |= not_applicable(table, name)
        if self.kind == "not_applicable":
            return rows & structural
        rows &= ~structural
        if (why := reason_column(source.variables[0])) not in table.columns:
            return rows & (self.kind == "missing")
        codes = [table.columns[why].levels.index(r) for r in (self.others if self.reason is None else [self.reason])]
        return rows & (np.isin(table[why], codes) == (self.kind == "reason"))


@dataclass(frozen=True)
class Part:
    """One factor of a design column: a value, a level's 0 or 1, or an indicator of blanks.

    Attributes
    ----------
    source
        An expression. With `level`, a categorical column or an expression whose value is the level's code;
        with `curve`, the curve's input.
    fill
        What a blank becomes: the training mean. If it has an indicator, then 0 for a level, and for a transform
        or a cut's band its value at the means of its columns.
    mean
        The training mean of a transform or a band, where it is filled with that value instead.
    share
        A level's share of the observed training values.
    blanks
        What an indicator marks; it has no `source`. Factors that were blank in the same training rows share one
        indicator, whose value is the share of them that are blank.
    """

    label: str
    source: str | None = None
    level: int | None = None
    curve: Curve | None = None
    fill: float = 0.0
    share: float = 0.0
    blanks: tuple[BlankKind, ...] = ()
    mean: float | None = None

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that it is made from."""
        sources = [each.source for each in self.blanks] if self.source is None else [self.source]
        return tuple(dict.fromkeys(name for source in sources for name in expression(source).variables))

    def filled(self, table: Table, holes: Callable[[str], np.ndarray], strict: bool) -> np.ndarray:
        """The values, shape (n,). `holes` gives the positions of a column's blanks."""
        if self.source is None:
            return np.mean([each.mask(table) for each in self.blanks], axis=0)
        source = expression(self.source)
        values = source.evaluate(table)
        if source.column is None and not (finite := np.isfinite(values)).all():
            if strict:
                require_defined(values, self.label, source.variables, table)
            values = np.where(finite, values, np.nan)
        blank = np.concatenate([holes(name) for name in source.variables])
        blank = blank[np.isnan(values[blank])]
        if self.level is not None:
            values = values == self.level
        elif self.curve:
            values = self.curve(values)
        if len(blank):
            values = values.astype(np.float64)
            values[blank] = self.fill
        return values


@dataclass(frozen=True)
class Term:
    """A design column: the product of some parts. `group` is the formula term that it comes from."""

    name: str
    parts: tuple[int, ...]
    group: str


@dataclass(frozen=True)
class Coding:
    """How to build a formula's design matrix: the levels, fills, knots and indicators learned from training rows.

    `unseen` lists the levels that none of those rows had, and `rebased` what stands in for an unseen reference.
    """

    parts: tuple[Part, ...]
    terms: tuple[Term, ...]
    unseen: dict[str, tuple[str, ...]] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    rebased: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    def derived_levels(self, source: str) -> list[Part]:
        """The parts of an expression's levels, if it is not a plain column."""
        if expression(source).column is not None:
            return []
        return [part for part in self.parts if part.source == source and part.level is not None]

    @property
    def references(self) -> dict[str, Part]:
        """The part of the reference level of each expression that has levels."""
        return {str(part.source): part for part in reversed(self.parts) if part.level is not None}

    def variables(self, term: Term) -> tuple[str, ...]:
        """The source columns of a design column."""
        return tuple(dict.fromkeys(name for part in term.parts for name in self.parts[part].variables))

    def indicated(self, term: Term) -> tuple[str, ...]:
        """The source columns whose missingness a design column indicates."""
        parts = (self.parts[index] for index in term.parts)
        return tuple(dict.fromkeys(name for part in parts if part.blanks for name in part.variables))

    def blanks_of(self, source: str) -> list[BlankKind]:
        """The indicated kinds of blank in an expression's columns. Transforms of one column share its indicator."""
        names = set(expression(source).variables)
        return [each for part in self.parts for each in part.blanks if names & set(expression(each.source).variables)]

    def matrix(
        self, table: Table, *, strict: bool = True, amend: Callable[[Part, np.ndarray], np.ndarray] | None = None
    ) -> np.ndarray:
        """The design matrix, shape (n, p) in Fortran order, with every blank filled.

        A transform that is undefined in a row raises `DataError`, or, if not `strict`, leaves NaN there.
        `amend` may return other values for a part, which is how `NewRows` settles what training never met.
        """
        limits.require_memory(
            8 * table.n_rows * len(self.terms),
            f"A design matrix of {table.n_rows:,} rows and {len(self.terms):,} columns",
            "Use fewer terms, levels or rows.",
        )
        matrix = np.empty((table.n_rows, len(self.terms)), order="F")
        holes = cache(lambda name: np.flatnonzero(np.isnan(table[name])))

        @cache
        def new_levels(source: str) -> np.ndarray:
            """The rows in which fills take a derived column to a level with no part: it is then the average level."""
            codes = [part.level for part in self.derived_levels(source)]
            values = expression(source).evaluate(table) if codes else np.empty(0)
            return np.flatnonzero(np.isfinite(values) & ~np.isin(values, np.array(codes, float)))

        @lru_cache(maxsize=4)  # an interaction reads a part many times in a row
        def part_values(index: int) -> np.ndarray:
            part = self.parts[index]
            values = part.filled(table, holes, strict)
            if part.level is not None and (rows := new_levels(part.source)).size:
                values = values.astype(np.float64)
                values[rows] = part.share
            return amend(part, values) if amend else values

        for column, term in zip(matrix.T, self.terms, strict=True):
            factors = map(part_values, term.parts)
            column[:] = next(factors, 1.0)
            for values in factors:
                column *= values
        return matrix
