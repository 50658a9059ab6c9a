"""The few rows that show all that a coding's shape depends on.

A coding that is learned from them has the same levels, indicators, merged indicators and spline boundaries as one
learned from every row. The witnesses of several tables' witnesses are those of the tables together.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from gapfit.core.limits import FEW_VALUES
from gapfit.design.coding import BlankKind
from gapfit.design.formula import Factor
from gapfit.design.model_frame import Problem
from gapfit.expressions import not_applicable, unknown
from gapfit.table import Column, Table

_GLIMPSE = 1_000  # rows


def witnesses(problem: Problem) -> np.ndarray:
    """Their positions, in order. Each set of rows that a variant may fit has its own among them."""
    table, outcome = problem.table, problem.outcome
    masks = [np.ones(table.n_rows, bool), problem.has_outcome, problem.is_complete]
    masks += [~not_applicable(table, outcome)] if outcome and table.columns[outcome].applies_when else []
    keys, blanks = list(_keys(problem)), list(_blanks(problem))
    found = list(_extremes(problem))
    for mask in {np.packbits(mask).tobytes(): mask for mask in masks}.values():
        rows = np.flatnonzero(mask)
        found += [rows[firsts(key[rows])] for key in keys]
        found.append(rows[_differences([blank[rows] for blank in blanks])] if len(rows) else rows)
    return np.unique(np.concatenate(found))


def frozen(problem: Problem) -> dict[str, Column]:
    """The columns that every shard shares. The codes of a role, such as the cluster, are a shard's own."""
    roles = set(problem.study.roles.values()).difference(problem.modelled)
    return {name: column for name, column in problem.table.columns.items() if name not in roles}


def firsts(values: np.ndarray | pd.Series) -> np.ndarray:
    """The position at which each value first occurs."""
    return np.flatnonzero(~pd.Series(values, copy=False).duplicated().to_numpy())


def _keys(problem: Problem) -> Iterator[np.ndarray]:
    """Codes of which each must be shown: the levels of a column, a number's values if few, and the cells of a term."""
    table = problem.table
    yield from (table[name] for name, column in frozen(problem).items() if not column.is_numeric)
    for name in (name for name in problem.formula.predictors if table.columns[name].is_numeric):
        if pd.Series(table[name][:_GLIMPSE]).nunique() <= FEW_VALUES:  # one more shows that they are not
            yield np.minimum(pd.factorize(table[name])[0], FEW_VALUES)
    for factors in problem.formula.terms:
        if len(factors) > 1 or factors[0].expression.column is None:
            key = np.zeros(table.n_rows, np.intp)
            for factor in factors:
                codes, distinct = pd.factorize(_cell(factor, table), use_na_sentinel=False)
                key = pd.factorize(key * len(distinct) + codes)[0]
            yield key


def _cell(factor: Factor, table: Table) -> np.ndarray:
    values = factor.expression.evaluate(table)
    return values if factor.levels(table) else np.isnan(values)


def _blanks(problem: Problem) -> Iterator[np.ndarray]:
    """A mask of each column's holes, and of each kind of blank that may get an indicator."""
    table = problem.table
    yield from (unknown(table, name) for name in problem.incomplete)
    for factor in problem.formula.factors:
        names = factor.expression.variables
        reasons = table.columns[names[0]].reasons if len(names) == 1 else ()
        if factor.expression.column is None or reasons or table.columns[names[0]].applies_when:
            yield BlankKind(factor.source, "not_applicable").mask(table)
            yield BlankKind(factor.source, others=reasons).mask(table)
            yield from (BlankKind(factor.source, "reason", reason).mask(table) for reason in reasons)


def _differences(masks: list[np.ndarray]) -> np.ndarray:
    """Rows in which every two masks that are not equal differ somewhere, and no mask that has rows is empty or full.

    In their lexical order, the first difference of any two is that of some neighbours between them.
    """
    if not masks:
        return np.zeros(1, np.intp)
    ends = [np.zeros(len(masks[0]), bool), np.ones(len(masks[0]), bool)]
    distinct = {np.packbits(mask).tobytes(): mask for mask in (*masks, *ends)}
    return np.array([np.argmax(distinct[a] != distinct[b]) for a, b in pairwise(sorted(distinct))])


def _extremes(problem: Problem) -> Iterator[np.ndarray]:
    """The least and the greatest value of each number, and of each transform."""
    table = problem.table
    transforms = (f.expression.evaluate(table) for f in problem.formula.factors if f.expression.column is None)
    for values in (*(table[name] for name, column in table.columns.items() if column.is_numeric), *transforms):
        ends = np.fmin.reduce(values), np.fmax.reduce(values)
        yield np.array([np.argmax(values == end) for end in ends])
