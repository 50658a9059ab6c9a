"""New rows under a frozen coding, including all that training never met.

In an encoded table NaN is a blank, and infinity is a value that is there but of no use, such as a new level.
The two must stay apart: a blank is evidence, and a new level is not.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd

from gapfit.design import Coding, Gap, Part
from gapfit.errors import DataError, listing
from gapfit.expressions import expression, unknown
from gapfit.ingest import apply_rules
from gapfit.study import ColumnSettings, Study
from gapfit.study.columns import label, reason_column
from gapfit.table import Column, Table

MissingCodes = dict[str, tuple[str, ...] | dict[str, str]]


def missing_codes(study: Study, names: Iterable[str]) -> MissingCodes:
    """What a study declares as missing in some columns."""
    return {name: codes for name in names if (codes := study.column(name).missing_codes)}


def encode(frame: pd.DataFrame, columns: Mapping[str, Column], codes: MissingCodes) -> Table:
    """`Table.encode` for new rows. Missing codes are blank, and so is a column that `frame` lacks."""
    frame = frame.loc[:, frame.columns.isin(list(columns))]
    if frame.columns.has_duplicates:
        raise DataError(f"More than one column is called {listing(frame.columns[frame.columns.duplicated()])}.")
    rules = {name: _rule(columns[name], declared) for name, declared in codes.items()}
    if rules:
        # With the types stated and no column's faults refused, nothing is guessed from the rest of the batch.
        coded = frame.loc[:, frame.columns.isin([*rules, *map(reason_column, rules)])]
        for name, series in apply_rules(coded, rules, only=()).frame.items():
            frame[name] = series.array
    values = {
        name: _encoded(frame[name], column) if name in frame else np.full(len(frame), np.nan)
        for name, column in columns.items()
    }
    return Table(dict(columns), values, len(frame))


def _rule(column: Column, codes: tuple[str, ...] | dict[str, str]) -> ColumnSettings:
    kind = "numeric" if column.is_numeric and not column.time else "categorical"
    return ColumnSettings.parse({"type": kind, "missing_codes": codes})


def _encoded(series: pd.Series, column: Column) -> np.ndarray:
    if column.time == "date" and series.dtype.kind != "M":
        try:
            series = pd.to_datetime(series.astype("str"), format="ISO8601")
        except ValueError:
            raise DataError(f"Column {column.name!r} must hold dates, or text such as 2024-01-31.") from None
    values = column.encode(series)
    if not column.is_numeric and len(new := np.flatnonzero(np.isnan(values) & series.notna().to_numpy())):
        codes, distinct = pd.factorize(series.iloc[new])
        by_value = _by_value(column.levels)
        # Empty text is a blank, as it is in a file.
        found = [by_value.get(_number(text), np.inf) if text else np.nan for text in map(label, distinct)]
        values[new] = np.array(found)[codes]
    return values


def _by_value(levels: tuple[str, ...]) -> dict[Decimal | None, float]:
    """The code of each level that is the only one with its value as a number: a spreadsheet saves 01 as 1."""
    numbers = list(map(_number, levels))
    counts = Counter(numbers)
    return {number: code for code, number in enumerate(numbers) if number is not None and counts[number] == 1}


def _number(text: str) -> Decimal | None:
    return Decimal(text) if re.fullmatch(r"-?\d+(\.\d+)?", text, re.ASCII) else None


def _usable(table: Table) -> Table:
    infinite = {name: mask for name, values in table.values.items() if (mask := np.isinf(values)).any()}
    return table.updated({name: np.where(mask, np.nan, table[name]) for name, mask in infinite.items()})


def holes_in(table: Table, name: str) -> np.ndarray:
    """Mask of a column's blanks that are not structural. A rule that reads a new level settles nothing."""
    blank = np.isnan(table[name])
    return blank & unknown(_usable(table), name) if table.columns[name].applies_when else blank


def unseen_codes(coding: Coding, column: Column) -> list[int]:
    """The codes of a column's levels that no training row had."""
    return [column.levels.index(level) for level in coding.unseen.get(column.name, ())]


def gaps_by_source(coding: Coding) -> dict[str, list[Gap]]:
    """Each factor's expression, with the ways of being blank for which it has an indicator."""
    gaps: dict[str, list[Gap]] = {part.source: [] for part in coding.parts if part.source is not None}
    for gap in (gap for part in coding.parts for gap in part.gaps):
        gaps[gap.source].append(gap)
    return gaps


def training_average(part: Part) -> float:
    """The mean of a value or a level over the training rows in which it was observed."""
    return part.fill if part.level is None else part.share


@dataclass(frozen=True)
class Unresolved:
    """Positions of the rows in which a factor has neither a value nor an indicator to stand for one.

    `holes` are blank. In the `strange` ones a level is unseen, a value infinite or a transform undefined.
    """

    holes: np.ndarray
    strange: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        """Both kinds."""
        return np.concatenate([self.holes, self.strange])


class Rows:
    """An encoded table as a coding reads it. `unresolved` has an entry for each factor's expression."""

    def __init__(self, coding: Coding, table: Table) -> None:
        self.coding = coding
        self._usable = _usable(table)
        self._holds: dict[Gap, np.ndarray] = {}
        self.unresolved = {source: self._read(source, gaps, table) for source, gaps in gaps_by_source(coding).items()}

    def _read(self, source: str, gaps: list[Gap], table: Table) -> Unresolved:
        parsed = expression(source)
        values = parsed.evaluate(self._usable)
        blank = np.isnan(values) & np.any([np.isnan(table[name]) for name in parsed.variables], axis=0)
        strange = ~np.isfinite(values) & ~blank
        if parsed.column in self.coding.unseen:
            strange |= np.isin(values, unseen_codes(self.coding, table.columns[parsed.column]))
        holes = blank
        for gap in gaps:
            self._holds[gap] = gap.mask(self._usable) & blank
            holes = holes & ~self._holds[gap]
        return Unresolved(np.flatnonzero(holes), np.flatnonzero(strange))

    def indicator(self, part: Part) -> np.ndarray:
        """The share of an indicator's gaps that hold in each row, shape (n,)."""
        return np.mean([self._holds[gap] for gap in part.gaps], axis=0)

    def matrix(self, *, leave_open: bool = False) -> np.ndarray:
        """The design, shape (n, p). What is unresolved is its training average or, with `leave_open`, NaN."""
        table = self._usable
        blanks = cache(lambda name: np.flatnonzero(np.isnan(table[name])))

        @cache
        def values(index: int) -> np.ndarray:
            part = self.coding.parts[index]
            if part.source is None:
                return np.where(leave_open and self._undecided(part), np.nan, self.indicator(part))
            filled = part.filled(table, blanks, strict=False)
            if len(rows := self.unresolved[part.source].rows):
                filled = filled.astype(np.float64)
                filled[rows] = np.nan if leave_open else training_average(part)
            return filled

        matrix = np.ones((table.n_rows, len(self.coding.terms)), order="F")
        for column, term in zip(matrix.T, self.coding.terms, strict=True):
            for index in term.parts:
                column *= values(index)
        return matrix

    def _undecided(self, indicator: Part) -> np.ndarray:
        """Mask of the rows whose blank may or may not be structural, since its rule reads a hole as well."""
        table = self._usable
        undecided = np.zeros(table.n_rows, bool)
        for name in indicator.variables:
            if rule := table.columns[name].applies_when:
                undecided |= np.isnan(table[name]) & np.isnan(expression(rule).evaluate(table))
        return undecided
