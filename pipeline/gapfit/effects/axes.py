"""A model's variables as a user thinks of them, each with the levels or values at which its effect is shown.

`x`, `log(x)` and a spline of `x` are one variable. So is a ratio, or a derived column, if the model reads its
inputs in no other way. Each level says what to put in the source columns, and the coding does the rest.
"""

import ast
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gapfit.core import formats, limits
from gapfit.design import BlankKind, Coding
from gapfit.design.formula import spell_out
from gapfit.design.model_frame import Problem, derived_columns
from gapfit.errors import StudyError
from gapfit.expressions import Expression, backquote, expression
from gapfit.study.columns import label, reason_column
from gapfit.table import Column, Table

Setting = dict[str, float]
"""Values or codes for some source columns."""

_QUANTILES = (0.01, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.99)
_SAMPLE = 100_000


@dataclass(frozen=True)
class Level:
    """A level, a number or a kind of blank.

    Attributes
    ----------
    value
        Its code or number; NaN for a `blank`.
    along
        What other columns must be for such a blank to occur: the inputs of a rule, or blanks that always come with it.
    """

    label: str
    value: float
    setting: Setting
    blank: BlankKind | None = None
    along: Setting = field(default_factory=dict)


@dataclass(frozen=True)
class Axis:
    """A variable. `levels` has its blanks last, and `base` is the position of the one that others are compared with."""

    name: str
    source: Expression
    is_numeric: bool
    levels: tuple[Level, ...] = ()
    base: int = 0

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.source.variables

    def term(self, level: Level) -> str:
        """A level's name, which for a category is that of its coefficient."""
        return f"{self.name}[{level.label}]"

    def codes(self, table: Table) -> np.ndarray:
        """The position of each row's level, for a number the nearest; `len(levels)` for a row that has none."""
        values, codes = self.source.evaluate(table), np.full(table.n_rows, len(self.levels))
        points = np.array([level.value for level in self.levels if not level.blank])
        order, known = np.argsort(points), np.isfinite(values)
        codes[known] = order[np.searchsorted((points[order][1:] + points[order][:-1]) / 2, values[known])]
        for code, level in enumerate(self.levels):
            if level.blank:
                codes[level.blank.mask(table)] = code
        return codes

    def at(self, values: Sequence[float], table: Table) -> list[Level]:
        """The levels of a numeric variable at these values. `table` has rows from which to seek its inputs."""
        if name := self.source.column:
            return [Level(_written(value, table.columns[name]), value, {name: value}) for value in values]
        return [Level(_written(value), value, self._inputs_for(value, table)) for value in values]

    def _inputs_for(self, value: float, table: Table) -> Setting:
        """Those of the nearest row, with one of them moved until the expression has this value."""
        from scipy.optimize import newton

        row = table.take(np.array([np.nanargmin(np.abs(self.source.evaluate(table) - value))]))
        setting = _copied(row, self.inputs, 0)
        for name in (name for name in self.inputs if table.columns[name].is_numeric):

            def miss(x: float, name: str = name) -> float:
                return float(self.source.evaluate(row.updated({name: np.array([x])}))[0]) - value

            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                found = setting[name] if miss(setting[name]) == 0 else newton(miss, setting[name], disp=False)
                if abs(miss(found)) <= 1e-8 * (abs(value) or 1):
                    return setting | {name: float(found)}
        raise StudyError(f"No values of its inputs were found that make {self.name!r} {value:g}. Set those instead.")


def learn_axes(problem: Problem, coding: Coding, means: Mapping[str, float]) -> list[Axis]:
    """The variables, in the formula's order. Their values come from all rows with an outcome, for every variant.

    If the problem has only some of the rows, `means` has the columns' over them all.
    """
    sources = {part.source: expression(part.source) for part in coding.parts if part.source}
    definitions = derived_columns(problem.study)
    named = {spell_out(expression(text), definitions): name for name, text in definitions.items()}
    for factor in problem.formula.factors:
        if factor.source in sources and (coding.derived_levels(factor.source) or len(factor.expression.variables) > 1):
            named[factor.source] = named.get(
                factor.source, factor.expression.text(str) if factor.curve else factor.label
            )
    whole: dict[str, tuple[str, str]] = {}
    for text, name in sorted(named.items(), key=lambda pair: -len(pair[0])):
        source = expression(text)
        if source.column is None and all(_only_within(each.tree, source) for each in sources.values()):
            whole = dict.fromkeys(source.variables, (name, text)) | whole
    columns = (name for source in sources.values() for name in source.variables)
    chosen = dict(whole.get(name, (name, backquote(name))) for name in columns)
    table = problem.table.take(problem.has_outcome)
    return [learn_axis(name, text, coding, table, means.get(name)) for name, text in chosen.items()]


def _only_within(tree: ast.AST, source: Expression) -> bool:
    """Whether a tree reads an expression's inputs through that expression alone."""
    if ast.dump(tree) == ast.dump(source.tree):
        return True
    if isinstance(tree, ast.Name):
        return tree.id not in source.variables
    return all(_only_within(child, source) for child in ast.iter_child_nodes(tree))


def learn_axis(name: str, text: str, coding: Coding, table: Table, mean: float | None = None) -> Axis:
    """The variable that an expression, or a single column whose `mean` may be known, stands for."""
    source = expression(text)
    column, values = table.columns.get(source.column or ""), source.evaluate(table)
    parts = [part for part in coding.parts if part.level is not None and _is(part.source, source)]
    axis = Axis(name, source, is_numeric=column.is_numeric if column else not parts)
    if axis.is_numeric:
        points, base = _points(values[np.isfinite(values)], mean if column else None)
        try:
            levels = axis.at(points.tolist(), table)
        except StudyError:  # it moves in steps, so the rows' own values are taken
            rows = list(dict.fromkeys(np.nanargmin(np.abs(values - point)) for point in points))
            levels = [Level(_written(values[row]), values[row], _copied(table, axis.inputs, row)) for row in rows]
    elif column:
        shown = (f'"{level}"' if level in ("Missing", "Not Applicable") else level for level in column.levels)
        levels = [Level(level, code, {column.name: code}) for code, level in enumerate(shown)]
    else:
        found = sorted((part.level, part.label, np.flatnonzero(values == part.level)[:1]) for part in parts)
        levels = [
            Level(term[len(name) + 1 : -1], float(code or 0), _copied(table, axis.inputs, rows[0]))
            for code, term, rows in found
            if len(rows)
        ]
    if not axis.is_numeric:
        base = float(parts[0].level or 0) if parts else 0.0  # the reference is a factor's first part
    position = int(np.argmin([abs(level.value - base) for level in levels]))
    return replace(axis, levels=(*levels, *_blanks(axis, coding, table)), base=position)


def _is(text: str | None, source: Expression) -> bool:
    return text is not None and ast.dump(expression(text).tree) == ast.dump(source.tree)


def _points(observed: np.ndarray, mean: float | None) -> tuple[np.ndarray, float]:
    """A number's few values and the lowest; or its rounded quantiles and its mean, with which a blank is compared."""
    sample = observed[:: len(observed) // _SAMPLE + 1]
    if len(np.unique(sample)) <= limits.FEW_VALUES and len(distinct := np.unique(observed)) <= limits.FEW_VALUES:
        return distinct, distinct[0]
    quantiles = np.unique(np.quantile(sample, _QUANTILES, method="nearest"))
    mean = float(observed.mean()) if mean is None else mean
    distances = np.diff(quantiles, prepend=-np.inf, append=np.inf)
    room = np.minimum(np.minimum(distances[1:], distances[:-1]), np.ptp(observed))
    points = np.array([round(q, -int(np.floor(np.log10(r / 2)))) for q, r in zip(quantiles, room, strict=True)])
    kept = (observed.min() <= points) & (points <= observed.max()) & (np.abs(points - mean) > room / 4)
    return np.union1d(points[kept], [mean]), mean


def _blanks(axis: Axis, coding: Coding, table: Table) -> list[Level]:
    """A level for each kind of blank that has an indicator, set as in the first row that has it."""
    found: dict[tuple[str, str | None], Level] = {}
    for part in coding.parts:
        for kind in (kind for kind in part.blanks if set(expression(kind.source).variables) & set(axis.inputs)):
            rows = np.flatnonzero(kind.mask(table) & np.isnan(axis.source.evaluate(table)))
            if len(rows) and (kind.kind, kind.reason) not in found:
                others = [
                    name for name in part.variables if name not in axis.inputs and np.isnan(table[name][rows]).all()
                ]
                if kind.kind == "not_applicable":
                    rules = filter(None, (table.columns[name].applies_when for name in axis.inputs))
                    others = [name for rule in rules for name in expression(rule).variables]
                text = "Not Applicable" if kind.kind == "not_applicable" else "Missing"
                own, along = (_copied(table, with_reasons(names, table), rows[0]) for names in (axis.inputs, others))
                source = kind if _is(kind.source, axis.source) else replace(kind, source=axis.source.text(backquote))
                found[kind.kind, kind.reason] = Level(
                    f"{text} ({kind.reason})" if kind.reason else text, np.nan, own, source, along
                )
    return list(found.values())


def with_reasons(names: Iterable[str], table: Table) -> list[str]:
    """Some columns, with the companions that give the reasons for their blanks."""
    return [each for name in names for each in (name, reason_column(name)) if each in table.columns]


def _copied(table: Table, names: Iterable[str], row: int | np.integer) -> Setting:
    return {name: float(table[name][row]) for name in names}


def _written(value: float, column: Column | None = None) -> str:
    if column and column.time == "date":
        return str((pd.Timestamp(0) + pd.Timedelta(days=round(value))).date())
    exact = label(float(value))
    return exact if len(exact) <= 10 else formats.number(value, 5).replace("−", "-").replace(",", "")
