"""How a frozen coding reads what training never met: a first-time hole, a new level, an undefined transform.

In an encoded table NaN is a blank, and infinity is a value that is there but of no use, such as a new level.
The two must stay apart: a blank is evidence, and a new level is not.
"""

from dataclasses import dataclass

import numpy as np

from gapfit.design.coding import BlankKind, Coding, Part
from gapfit.expressions import expression, unknown
from gapfit.table import Column, Table


def _usable(table: Table) -> Table:
    infinite = {name: mask for name, values in table.values.items() if (mask := np.isinf(values)).any()}
    return table.updated({name: np.where(mask, np.nan, table[name]) for name, mask in infinite.items()})


def holes_in(table: Table, name: str) -> np.ndarray:
    """Mask of a column's blanks that are not structural. If its rule reads a new level, a blank is a hole."""
    blank = np.isnan(table[name])
    return blank & unknown(_usable(table), name) if table.columns[name].applies_when else blank


def unseen_codes(coding: Coding, column: Column) -> list[int]:
    """The codes of a column's levels that no training row had."""
    return [column.levels.index(level) for level in coding.unseen.get(column.name, ())]


def blanks_by_source(coding: Coding) -> dict[str, list[BlankKind]]:
    """Each factor's expression, with the ways of being blank for which it has an indicator."""
    kinds: dict[str, list[BlankKind]] = {part.source: [] for part in coding.parts if part.source is not None}
    for each in (each for part in coding.parts for each in part.blanks):
        kinds[each.source].append(each)
    return kinds


def training_average(part: Part) -> float:
    """The mean of a value or a level over the training rows in which it was observed."""
    if part.level is not None:
        return part.share
    return part.fill if part.mean is None else part.mean


@dataclass(frozen=True)
class Unresolved:
    """Positions of the rows in which a factor has neither a value nor an indicator to stand for one.

    `holes` are blank. In the `strange` ones a level is unseen, a value infinite or a transform undefined.
    """

    holes: np.ndarray
    strange: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([self.holes, self.strange])


class NewRows:
    """An encoded table as a coding reads it.

    `table` has NaN in place of infinity, and `unresolved` has an entry for each factor's expression.
    """

    def __init__(self, coding: Coding, table: Table) -> None:
        self.coding = coding
        self.table = _usable(table)
        self._blank: dict[str, np.ndarray] = {}
        self._holds: dict[BlankKind, np.ndarray] = {}
        self.unresolved = {
            source: self._read(source, kinds, table) for source, kinds in blanks_by_source(coding).items()
        }

    def _read(self, source: str, kinds: list[BlankKind], table: Table) -> Unresolved:
        parsed = expression(source)
        values = parsed.evaluate(self.table)
        blank = np.isnan(values) & np.any([np.isnan(table[name]) for name in parsed.variables], axis=0)
        strange = ~np.isfinite(values) & ~blank
        if parsed.column in self.coding.unseen:
            strange |= np.isin(values, unseen_codes(self.coding, table.columns[parsed.column]))
        if levels := self.coding.derived_levels(source):
            strange |= ~blank & ~np.isin(values, np.array([part.level for part in levels if part.share], float))
        holes = self._blank[source] = blank
        for each in kinds:
            holes = holes & ~self.holds(each)
        return Unresolved(np.flatnonzero(holes), np.flatnonzero(strange))

    def holds(self, blank: BlankKind) -> np.ndarray:
        """Mask of the rows that have this kind of blank in one of the coding's factors. A new level is no blank."""
        if blank not in self._holds:
            self._holds[blank] = blank.mask(self.table) & self._blank[blank.source]
        return self._holds[blank]

    def indicated(self, name: str) -> np.ndarray:
        """Mask of the rows in which an indicator marks a column's blank. It serves the column's transforms too."""
        kinds = (each for part in self.coding.parts for each in part.blanks)
        own = [self.holds(each) for each in kinds if expression(each.source).variables == (name,)]
        return np.any([np.zeros(self.table.n_rows, bool), *own], axis=0)

    def indicator(self, part: Part) -> np.ndarray:
        """The share of an indicator's factors that are blank in each row, shape (n,)."""
        return np.mean([self._holds[each] for each in part.blanks], axis=0)

    def matrix(self, *, leave_open: bool = False) -> np.ndarray:
        """The design, shape (n, p). What is unresolved is its training average or, with `leave_open`, NaN."""

        def amend(part: Part, values: np.ndarray) -> np.ndarray:
            if part.source is None:
                return np.where(leave_open and self._undecided(part), np.nan, self.indicator(part))
            if len(rows := self.unresolved[part.source].rows):
                values = values.astype(np.float64)
                values[rows] = np.nan if leave_open else training_average(part)
                for each in self.coding.blanks_of(part.source) if part.mean is not None else ():
                    values[rows[self._holds[each][rows]]] = part.fill
            return values

        return self.coding.matrix(self.table, strict=False, amend=amend)

    def _undecided(self, indicator: Part) -> np.ndarray:
        """Mask of the rows whose blank may or may not be structural, since its rule reads a hole as well."""
        table = self.table
        undecided = np.zeros(table.n_rows, bool)
        for name in indicator.variables:
            if rule := table.columns[name].applies_when:
                undecided |= np.isnan(table[name]) & np.isnan(expression(rule).evaluate(table))
        return undecided
