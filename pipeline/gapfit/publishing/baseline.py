"""The drift baseline: counts of a table's holes, patterns of holes and binned values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import add

import numpy as np

from gapfit.design.new_rows import holes_in
from gapfit.table import Column, Table

_PATTERNS = 20
_QUANTILES = [0.01, *np.arange(1, 10) / 10, 0.99]

DAYS_AHEAD = 3 * 365
"""How long a model may go on scoring before later dates count as a shift."""


@dataclass(frozen=True)
class ColumnBaseline:
    """One column's counts.

    Attributes
    ----------
    rows, holes
        The rows to which the column applies, and those in which it has a hole.
    cuts, counts
        For numbers, the training deciles and the values in each right-closed bin. For levels there are no cuts,
        and the last count is of the levels that training never saw.
    total
        The sum of the numbers; None for levels.
    fences, strays
        For numbers, values that ordinary change does not cross, and how many are above the last and below each other.
    zero_is_usual
        Whether zero is no stray, as in a count or a balance. The low fences are then those of the positive values.
    """

    rows: int
    holes: int
    cuts: tuple[float, ...]
    counts: tuple[int, ...]
    total: float | None
    fences: tuple[float, ...] = ()
    strays: tuple[int, ...] = ()
    zero_is_usual: bool = False

    @property
    def missing(self) -> float:
        """The missing share."""
        return self.holes / max(self.rows, 1)

    @property
    def mean(self) -> float:
        """The mean of the observed numbers; NaN for levels."""
        return np.nan if self.total is None else self.total / max(sum(self.counts), 1)

    def __add__(self, other: "ColumnBaseline") -> "ColumnBaseline":
        total = None if self.total is None or other.total is None else self.total + other.total
        counts, strays = tuple(map(add, self.counts, other.counts)), tuple(map(add, self.strays, other.strays))
        rows, holes = self.rows + other.rows, self.holes + other.holes
        return replace(self, rows=rows, holes=holes, counts=counts, total=total, strays=strays)


@dataclass(frozen=True)
class Baseline:
    """The training rows' counts or, from `recount`, those of other rows in the same bins. Batches add up with `+`.

    `patterns` are the commonest sets of columns that had holes together in training. `pattern_counts` has a
    count for each, and then one for all other sets.
    """

    n_rows: int
    columns: dict[str, ColumnBaseline]
    patterns: tuple[tuple[str, ...], ...]
    pattern_counts: tuple[int, ...]

    @classmethod
    def learn(cls, table: Table, names: Sequence[str]) -> "Baseline":
        """Choose bins and patterns from training rows, and count those rows."""
        columns = {name: _bins(table, name) for name in names}
        holes = _holes(table, names)
        _, firsts, counts = np.unique(_pattern_codes(holes), return_index=True, return_counts=True)
        commonest = firsts[np.argsort(-counts, kind="stable")[:_PATTERNS]]
        patterns = tuple(tuple(compress(names, holes[row])) for row in commonest)
        return cls(0, columns, patterns, ()).recount(table)

    def recount(self, table: Table) -> "Baseline":
        """The counts of other rows, which have the same frozen levels, in these bins and patterns."""
        names = list(self.columns)
        holes = _holes(table, names)
        columns = {name: _count(table, name, holes[:, k], self.columns[name]) for k, name in enumerate(names)}
        codes = _pattern_codes(holes)
        known = _pattern_codes(np.array([[name in pattern for name in names] for pattern in self.patterns], bool))
        counts = [int(np.count_nonzero(codes == code)) for code in known]
        return Baseline(table.n_rows, columns, self.patterns, (*counts, table.n_rows - sum(counts)))

    def __add__(self, other: "Baseline") -> "Baseline":
        return replace(
            self,
            n_rows=self.n_rows + other.n_rows,
            columns={name: column + other.columns[name] for name, column in self.columns.items()},
            pattern_counts=tuple(map(add, self.pattern_counts, other.pattern_counts)),
        )


def _holes(table: Table, names: Sequence[str]) -> np.ndarray:
    """Shape (n, columns)."""
    return np.array([holes_in(table, name) for name in names], bool).reshape(len(names), table.n_rows).T


def _pattern_codes(holes: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of a mask: the wrapping sum of a fixed random number for each hole."""
    codes = np.zeros(len(holes), np.uint64)
    marks: np.ndarray = np.random.default_rng(0).integers(2**64, size=holes.shape[1:], dtype=np.uint64)
    for column, mark in zip(holes.T, marks, strict=True):
        codes += column * mark
    return codes


def high_fence(column: Column, value: float) -> float:
    """A fence that the dates of the next few years do not cross."""
    return value + DAYS_AHEAD * (column.time == "date")


def _bins(table: Table, name: str) -> ColumnBaseline:
    """The fences widen the middle 98% of the values by its width. Positive values have more of them towards zero."""
    values = table[name][np.isfinite(table[name])]
    if not (table.columns[name].is_numeric and len(values)):
        return ColumnBaseline(0, 0, (), (), None)
    low, *deciles, high = np.quantile(values, _QUANTILES).tolist()
    bottom, top = 2 * low - high, high_fence(table.columns[name], 2 * high - low)
    if zero_is_usual := bool(low == 0 and values.max() > 0):
        values = values[values > 0]
        low = float(np.quantile(values, _QUANTILES[0]))
    lows = {bottom}
    if low >= 0:
        least = float(10 ** np.floor(np.log10(values.min() / 2))) if values.min() > 0 else 0.0
        lows = {max(bottom, low / 2), min(least, low / 8), low / 8}
    fences = (*sorted(lows, reverse=True), top)
    return ColumnBaseline(0, 0, tuple(sorted(set(deciles))), (), None, fences, (), zero_is_usual)


def _count(table: Table, name: str, holes: np.ndarray, bins: ColumnBaseline) -> ColumnBaseline:
    column, values = table.columns[name], table[name][~np.isnan(table[name])]
    n_holes = int(np.count_nonzero(holes))
    bins = replace(bins, rows=len(values) + n_holes, holes=n_holes)
    if not column.is_numeric:
        counts = np.bincount(np.minimum(values, len(column.levels)).astype(np.intp), minlength=len(column.levels) + 1)
        return replace(bins, counts=tuple(counts.tolist()))
    values = values[np.isfinite(values)]
    counts = np.bincount(np.searchsorted(bins.cuts, values), minlength=len(bins.cuts) + 1)
    judged = values[values != 0] if bins.zero_is_usual else values
    beyond = [*(judged < low for low in bins.fences[:-1]), *(values > high for high in bins.fences[-1:])]
    strays = map(int, map(np.count_nonzero, beyond))
    return replace(bins, counts=tuple(counts.tolist()), total=float(values.sum()), strays=tuple(strays))
