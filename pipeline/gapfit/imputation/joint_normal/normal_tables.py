"""A problem's columns as tables of numbers for the multivariate normal, and the map from those back to its holes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gapfit.core import limits
from gapfit.core.records import Event
from gapfit.design.model_frame import Problem
from gapfit.errors import listing
from gapfit.expressions import expression, not_applicable, unknown
from gapfit.imputation.predictors import HAZARD, fixed_predictors
from gapfit.imputation.shifts import is_two_level
from gapfit.normal.estimation import Solution
from gapfit.normal.patterns import Patterns
from gapfit.table import Table

_SPARE_ROWS = 10


@dataclass(frozen=True)
class Variable:
    """A column with holes, as a normal table holds it.

    Attributes
    ----------
    inputs
        Its positions among the table's input columns: one, or an indicator for each level but the reference.
    codes
        The levels that occur, the reference last; None for a numeric column.
    draws, cells
        Which of its holes, in the order of `Patterns.hole_rows`, fill which of the column's own holes.
    span
        Its positions in y; empty if it never varies, and so needs no model.
    """

    name: str
    inputs: slice
    codes: np.ndarray | None
    draws: np.ndarray
    cells: np.ndarray
    span: range


@dataclass(frozen=True)
class NormalTable:
    """Rows that share one normal model, and the variables that it fills.

    `inputs` places every column among the input columns, and `adrift` is `Patterns.adrift`.
    """

    data: Patterns
    variables: tuple[Variable, ...]
    inputs: dict[str, slice]
    adrift: np.ndarray

    def names(self, positions: np.ndarray) -> list[str]:
        """The source columns behind some positions in the normal model's vector."""
        return [name for name, inputs in self.inputs.items() if np.isin(self.data.place[inputs], positions).any()]

    def values(self, variable: Variable, standard: np.ndarray) -> np.ndarray:
        """Standardised values in a variable's own units; for levels, shares along the last axis."""
        return self.data.centre[variable.inputs] + self.data.scale[variable.inputs] * standard

    def only_value(self, variable: Variable) -> float:
        """The value of a variable that never varies."""
        return float(self.data.centre[variable.inputs.start] if variable.codes is None else variable.codes[0])


def model_columns(problem: Problem) -> dict[str, np.ndarray]:
    """What an imputation model sees. For survival the hazard stands in for the time, unless that has holes."""
    columns = {name: problem.table[name] for name in problem.modelled} | fixed_predictors(problem)
    if HAZARD in columns and problem.outcome:
        columns[HAZARD] = np.where(problem.has_outcome, columns[HAZARD], np.nan)
        if problem.outcome not in problem.incomplete:
            del columns[problem.outcome]
    return columns


def has_levels(problem: Problem, name: str) -> bool:
    """Whether a column of `model_columns` holds codes."""
    return name in problem.table.columns and not problem.table.columns[name].is_numeric


def indicators(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes that occur, the commonest last, and an indicator of each other one, with NaN for a hole."""
    holes = np.isnan(values)
    counts = np.bincount(values[~holes].astype(np.intp), minlength=1)
    codes = np.argsort(counts, kind="stable")[-max(int(np.count_nonzero(counts)), 1) :]
    limits.require_memory(5 * len(codes) * len(values), f"Coding {len(codes):,} levels", "Group the levels.")
    columns = (values == codes[:-1, None]).astype(np.float32)
    columns[:, holes] = np.nan
    return codes, columns


def bounds(problem: Problem, name: str) -> tuple[float, float]:
    """A numeric column's declared bounds. An outcome is also held to its family's range."""
    column = problem.table.columns[name]
    floor = problem.family.support.least if name == problem.outcome else -np.inf
    return floor if column.minimum is None else column.minimum, column.bounds[1]


def normal_tables(problem: Problem) -> list[NormalTable]:
    """One table or, where columns do not always apply, one for each set of columns that do.

    Rows in a set too small for a model of its own, and rows in which a rule reads a hole, are filled from
    a model of the whole table.
    """
    table, columns = problem.table, model_columns(problem)
    blanks = {name: mask for name in problem.modelled if (mask := not_applicable(table, name)).any()}
    holes = {name: unknown(table, name) for name in problem.incomplete}
    left = np.logical_or.reduce([np.zeros(table.n_rows, bool), *holes.values()])
    tables = []
    for rows, absent in _strata(problem, blanks):
        some = {name: values[rows] for name, values in columns.items() if name not in absent}
        width = sum(len(np.unique(values)) if has_levels(problem, name) else 1 for name, values in some.items())
        if left[rows].any() and min((~np.isnan(values)).sum() for values in some.values()) >= width + _SPARE_ROWS:
            tables.append(_table(problem, some, rows, holes, left))
            left[rows] = False
    if left.any():
        tables.append(_table(problem, columns, np.arange(table.n_rows), holes, left))
    return tables


def _strata(problem: Problem, blanks: dict[str, np.ndarray]) -> Iterator[tuple[np.ndarray, set[str]]]:
    """Rows that have the same structural blanks, and the columns that those are in."""
    if not blanks:
        return
    table, stratum = problem.table, np.zeros(problem.table.n_rows, np.intp)
    for mask in blanks.values():
        stratum = np.unique(2 * stratum + mask, return_inverse=True)[1]
    for name in blanks:
        stratum[np.isnan(table[name]) & rule_is_open(table, name)] = -1
    order = np.argsort(stratum, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
        if stratum[rows[0]] >= 0 and len(rows) > _SPARE_ROWS:
            yield rows, {name for name, mask in blanks.items() if mask[rows[0]]}


def rule_is_open(table: Table, name: str) -> np.ndarray:
    """Mask of the rows in which holes leave it open whether a column applies."""
    rule = table.columns[name].applies_when
    return np.zeros(table.n_rows, bool) if rule is None else np.isnan(expression(rule).evaluate(table))


def _table(
    problem: Problem, columns: dict[str, np.ndarray], rows: np.ndarray, holes: dict[str, np.ndarray], wanted: np.ndarray
) -> NormalTable:
    """A table of `rows`, whose `columns` are given, that fills the `holes` in the `wanted` rows."""
    discrete = {
        name for name in columns if has_levels(problem, name) or (name in holes and is_two_level(problem, name))
    }
    bounded = {name for name in holes if np.isfinite(bounds(problem, name)).any()}
    numbers: list[np.ndarray] = []
    inputs, codes = {}, {}
    # Draws run from the last column to the first, and each is exact given the restricted ones before it.
    for name in sorted(columns, key=lambda name: (name in discrete, name in bounded)):
        first = len(numbers)
        if name in discrete:
            codes[name], coded = indicators(columns[name])
            numbers.extend(coded if len(coded) else [np.zeros(len(rows))])
        else:
            numbers.append(columns[name])
        inputs[name] = slice(first, len(numbers))
    data, variables = Patterns.of(numbers), []
    for name in (name for name in holes if name in columns):
        places = data.place[inputs[name]] - data.fixed
        span = range(places[0], places[-1] + 1) if places[0] >= 0 else range(0)
        blank = rows[data.hole_rows(span[0])] if span else rows
        draws = np.flatnonzero(holes[name][blank] & wanted[blank])
        cell, unknowns = np.empty(len(wanted), np.intp), np.flatnonzero(holes[name])
        cell[unknowns] = np.arange(len(unknowns))
        variables.append(Variable(name, inputs[name], codes.get(name), draws, cell[blank[draws]], span))
    return NormalTable(data, tuple(variables), inputs, data.adrift())


def empty_fills(problem: Problem, m: int) -> dict[str, np.ndarray]:
    """Arrays of the shape of `Imputed.fills`, for m imputations."""
    return {name: np.full((m, np.count_nonzero(unknown(problem.table, name))), np.nan) for name in problem.incomplete}


def solution_events(table: NormalTable, solution: Solution) -> Iterator[Event]:
    """What the user should know about one table's fit."""
    data, rows = table.data, f"{table.data.n:,} rows"
    if solution.ridge:
        yield Event(
            "ridge",
            f"Too few of {rows} are observed for {len(data.place):,} columns and levels, so a ridge prior worth "
            f"{solution.ridge:,.0f} rows shrinks their correlations.",
        )
    if not solution.converged:
        yield Event("not_converged", f"On {rows}, EM was still moving after {solution.iterations:,} steps.")
    if solution.is_singular:
        exact = data.fixed + np.flatnonzero(np.abs(solution.parameters.axes[:, 0]) > 1e-3)
        yield Event(
            "collinear", f"Other columns determine {listing(table.names(exact))} exactly, and the fills keep to that."
        )
    if len(table.adrift):
        yield Event(
            "unidentified",
            f"Some values of {listing(table.names(table.adrift))} occur only where another column is missing. "
            "The data do not say how they bear on it, so its fills there take their effect to be small.",
        )
    for variable in table.variables:
        if not variable.span and len(variable.cells):
            yield Event("constant", f"{variable.name!r} has one value in {rows}, which fills its holes.", variable.name)
