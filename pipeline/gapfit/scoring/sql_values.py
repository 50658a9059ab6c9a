"""Columns and expressions in the SQL that DuckDB and PostgreSQL share.

NumPy answers log(0) or 1/0 with an infinity or NaN, where a database raises an error. The SQL here gives NumPy's
infinities, and NULL for its NaN.
"""

import ast
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import inf, log

import numpy as np
import pandas as pd

from gapfit.core.bands import Bands
from gapfit.expressions import day_number, expression, level_code
from gapfit.ingest.dates import Dates
from gapfit.ingest.sentinels import numbers_among
from gapfit.ingest.text import strings
from gapfit.scoring.scorer import Scorer
from gapfit.scoring.sql_cells import CellReader, among, double, folded, lookup, number, string
from gapfit.table import Column

_SIGNS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Eq: "=", ast.NotEq: "<>", ast.Lt: "<", ast.LtE: "<=",
    ast.Gt: ">", ast.GtE: ">=",
}  # fmt: skip
_PLACE = re.compile("\0cell (\\d+)\0")  # no SQL can hold a NUL, so no level is taken for this
_LARGEST_EXPONENT = log(np.finfo(np.float64).max)
_WORTH_NAMING = 2_000  # characters; a database evaluates a shorter operand twice sooner than it runs a subquery
_LEAST_EXPONENT = -300  # PostgreSQL takes underflow for an error, also in the product with a coefficient


def joined(operator: str, operands: Sequence[str]) -> str:
    """The operands with `operator` between them, in nested groups: databases limit an expression's depth."""
    if len(operands) > 32:
        return joined(operator, [joined(operator, operands[i : i + 32]) for i in range(0, len(operands), 32)])
    return operands[0] if len(operands) == 1 else "(" + f" {operator} ".join(operands) + ")"


def as_number(condition: str) -> str:
    """1, 0 or NULL."""
    return double(f"CAST({condition} AS INTEGER)")


def once(write: Callable[..., str], *operands: str) -> str:
    """`write(*operands)`, for SQL that repeats its operands and reads no other column.

    A subquery names long operands, so that nesting adds to the length and does not multiply it.
    """
    if sum(map(len, operands)) <= _WORTH_NAMING:
        return write(*operands)
    names = [f"operand_{position}" for position in range(len(operands))]
    return f"(SELECT {write(*names)} FROM (SELECT {', '.join(operands)} OFFSET 0) AS named ({', '.join(names)}))"


def finite(value: str) -> str:
    """The value, or NULL for an infinity or NaN (which both databases sort above infinity)."""
    return once(lambda x: f"CASE WHEN abs({x}) < {number(inf)} THEN {x} END", value)


class ColumnWriter:
    """Writes a scorer's columns, and expressions on them."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self._readers = {
            name: CellReader(scorer.columns.get(name, Column(name)), scorer.missing_codes.get(name, ()), scorer.reading)
            for name in scorer.inputs
        }
        self._cells: dict[str, int] = {}

    def over_cells(self, sql: str) -> str:
        """SQL from this writer, as an expression over the source columns.

        A subquery makes DuckDB give rows in another order, so it names the cells only where there is one anyway.
        """
        cells = list(self._cells)
        if "(SELECT " not in sql or not cells:
            return _PLACE.sub(lambda place: cells[int(place[1])], sql)
        names, listed = ", ".join(f"cell_{k}" for k in range(len(cells))), ",\n".join(cells)
        named = _PLACE.sub(r"cell_\1", sql)
        return f"(SELECT {named}\nFROM (SELECT\n{listed}\nOFFSET 0) AS cells ({names}))"

    def _place(self, sql: str) -> str:
        return f"\0cell {self._cells.setdefault(sql, len(self._cells))}\0"

    def stored(self, name: str) -> str:
        """A column's number or label as the reader gives it, before missing codes."""
        return self._place(self._readers[name].value)

    def cell(self, name: str) -> str:
        """A column's number or label, after missing codes and the scorer's fills: NULL for a blank."""
        column, cell = self.scorer.columns[name], self.stored(name)
        cell = f"NULLIF({cell}, {number(np.nan)})" if column.is_numeric else cell
        if codes := self._readers[name].codes:
            cell = f"CASE WHEN NOT {self.holds_code(name, codes)} THEN {cell} END"
        if (fill := self.scorer.fills.get(name)) is None:
            return cell
        return f"COALESCE({cell}, {number(fill) if column.is_numeric else string(column.levels[int(fill)])})"

    def holds_code(self, name: str, codes: Collection[str]) -> str:
        """Whether a cell holds one of some missing codes; never NULL."""
        column, tests = self.scorer.columns[name], []
        values = {code: _code_values(code, column) if column.is_numeric else [] for code in codes}
        if numbers := [number(value) for found in values.values() for value in found]:
            value = f"floor({self.stored(name)})" if column.time == "date" else self.stored(name)
            tests.append(f"{value} IN ({', '.join(numbers)})")
        if words := [code for code, found in values.items() if not found]:
            tests.append(among(self._place(self._readers[name].key), folded(words)))
        return f"COALESCE({' OR '.join(tests)}, FALSE)"

    def column(self, name: str) -> str:
        """A column's number or level code: NULL for a blank, an infinity or a new level."""
        column = self.scorer.columns[name]
        if column.is_numeric:
            return finite(self.cell(name))
        return lookup(self.cell(name), {level: str(code) for code, level in enumerate(column.levels)})

    def not_applicable(self, name: str) -> str:
        """Whether a cell is a structural blank; never NULL."""
        rule = self.scorer.columns[name].applies_when
        if rule is None:
            return "FALSE"
        return f"({self.column(name)} IS NULL AND COALESCE({self.value(expression(rule).tree)} = 0, FALSE))"

    def value(self, node: ast.expr) -> str:
        """An expression as a double."""
        match node:
            case ast.Name(name):
                column = self.scorer.columns[name]
                values = dict(zip(column.levels, map(number, column.level_numbers or ()), strict=True))
                return self.column(name) if column.is_numeric else lookup(self.cell(name), values)
            case ast.Constant(int() | float() as constant):
                return number(constant)
            case ast.UnaryOp(ast.USub(), operand):
                return f"(-{self.value(operand)})"
            case ast.BinOp():
                return once(lambda x: f"NULLIF({x}, {number(np.nan)})", self._arithmetic(node))
            case ast.Call(ast.Name("cut"), arguments):
                return once(partial(_band, Bands.of(node)), self.value(arguments[0]))
            case ast.Call(ast.Name(function), arguments):
                return once(partial(_call, function), *map(self.value, arguments))
        return as_number(self._condition(node))

    def _arithmetic(self, node: ast.expr) -> str:
        """As `value`, but it may be NaN. DuckDB's NULLIF copies its operand, so one for each step would explode."""
        match node:
            case ast.BinOp(left, ast.Pow(), ast.Constant(int() as power)):
                return f"power({self.value(left)}, {number(power)})"
            case ast.BinOp(left, ast.Pow(), right):
                return once(_power, self.value(left), self.value(right))
            case ast.BinOp(left, ast.Div(), right):
                return once(_quotient, self._arithmetic(left), self.value(right))
            case ast.BinOp(left, op, right):
                return f"({self._arithmetic(left)} {_SIGNS[type(op)]} {self._arithmetic(right)})"
        return self.value(node)

    def _condition(self, node: ast.expr) -> str:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return f"(NOT {self._condition(operand)})"
            case ast.BoolOp(op, operands):
                return joined("OR" if isinstance(op, ast.Or) else "AND", list(map(self._condition, operands)))
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.List(items) | ast.Tuple(items)]):
                found = self._comparisons("OR", [(left, ast.Eq(), item) for item in items])
                return found if isinstance(op, ast.In) else f"(NOT {found})"
            case ast.Compare(left, ops, rest):
                return self._comparisons("AND", list(zip([left, *rest], ops, rest, strict=False)))
        return f"({self.value(node)} <> 0)"

    def _comparisons(self, operator: str, comparisons: Sequence[tuple[ast.expr, ast.cmpop, ast.expr]]) -> str:
        sides = [(*self._sides(*each), _SIGNS[type(each[1])]) for each in comparisons]
        operands = list(dict.fromkeys(side for a, b, _ in sides for side in (a, b)))

        def write(*names: str) -> str:
            named = dict(zip(operands, names, strict=True))
            return joined(operator, [f"({named[a]} {sign} {named[b]})" for a, b, sign in sides])

        return once(write, *operands) if len(operands) < 2 * len(sides) else write(*operands)

    def _sides(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> tuple[str, str]:
        match left, right:
            case ast.Name(name), ast.Constant(level):
                if (day := day_number(self.scorer.columns[name], level)) is not None:
                    return self.column(name), number(day)
                if (code := level_code(self.scorer.columns[name], op, level)) is not None:
                    return self.column(name), str(code)
        return self.value(left), self.value(right)


def _code_values(code: str, column: Column) -> list[float]:
    """The numbers that a numeric column's missing code may be read as: a REAL holds -99.9 only roughly."""
    if column.time == "date":
        return column.encode(pd.Series(Dates.split(strings([code])).values(None)).dropna()).tolist()
    with np.errstate(over="ignore"):
        return sorted({each for value in numbers_among([code]) for each in (value, float(np.float32(value)))})


def _band(bands: Bands, x: str) -> str:
    below = "<=" if bands.right else "<"
    cases = " ".join(f"WHEN {x} {below} {number(end)} THEN {code}" for code, end in enumerate(bands.breaks))
    return double(f"CASE {cases} WHEN {x} IS NOT NULL THEN {len(bands.breaks)} END")


def _call(function: str, a: str, b: str = "") -> str:
    if function in ("minimum", "maximum"):  # LEAST and GREATEST would skip a NULL
        return f"CASE WHEN {a} {'<=' if function == 'minimum' else '>='} {b} THEN {a} WHEN {a} IS NOT NULL THEN {b} END"
    if function.startswith("log"):
        a = f"(1 + {a})" if function == "log1p" else a
        logarithm = {"log10": f"log10({a})", "log2": f"ln({a}) / {number(log(2))}"}.get(function, f"ln({a})")
        return f"CASE WHEN {a} > 0 THEN {logarithm} WHEN {a} = 0 THEN {number(-inf)} END"
    if function == "exp":
        return f"CASE {_out_of_range(a)} ELSE exp({a}) END"
    return f"CASE WHEN {a} >= 0 THEN sqrt({a}) END" if function == "sqrt" else f"{function}({a})"


def _quotient(a: str, b: str) -> str:
    return f"({a} * CASE WHEN {b} = 0 THEN {number(inf)} ELSE 1 END / CASE WHEN {b} = 0 THEN 1 ELSE {b} END)"


def _power(a: str, b: str) -> str:
    exponent = f"{b} * " + _call("log", f"abs({a})")
    return (
        f"CASE WHEN {a} < 0 AND {b} <> floor({b}) THEN NULL WHEN {b} = 0 OR abs({a}) = 1 THEN power({a}, {b}) "
        f"{_out_of_range(exponent)} ELSE power({a}, {b}) END"
    )


def _out_of_range(exponent: str) -> str:
    return f"WHEN {exponent} > {_LARGEST_EXPONENT!r} THEN {number(inf)} WHEN {exponent} < {_LEAST_EXPONENT} THEN 0"
