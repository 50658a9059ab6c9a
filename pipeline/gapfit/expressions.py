"""Arithmetic and conditions on columns, for formulas, `where`, `applies_when` and `derived`.

Python's parser reads the text, but Python never runs it: the tree is walked here, and anything that is not
in the tables below is refused.
"""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache, reduce
from keyword import iskeyword
from typing import Any

import numpy as np
import pandas as pd

from gapfit.core.bands import Bands
from gapfit.core.formats import counted
from gapfit.errors import StudyError, suggestion
from gapfit.study.columns import label
from gapfit.table import Column, Table

FUNCTIONS: dict[str, Any] = {
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt,
    "abs": np.abs, "floor": np.floor, "ceil": np.ceil, "minimum": np.minimum, "maximum": np.maximum,
}  # fmt: skip
_ARITHMETIC: dict[type, Any] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power,
}  # fmt: skip
_COMPARISONS: dict[type, Any] = {
    ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}  # fmt: skip
_IN_R = {
    "factor": "Write C(column), as a term of its own.",
    "offset": "In a formula, offset() must be a term of its own, with one argument.",
    "strata": "In a formula, strata() must be a term of its own. For a slope in each stratum, write x:g.",
    "Surv": "Make the time the outcome, and name the event's column under `event`.",
    "cbind": "Make the count of events the outcome, and name the column of all trials under `trials`.",
}
_QUOTED = re.compile(r"""`((?:[^`]|``)+)`|"[^"]*"|'[^']*'""")
_LONGEST = 1_000


def quote(name: str) -> str:
    """A column's name as a formula spells it: in backquotes, unless it is a plain name."""
    plain = all(part.isidentifier() and part.isascii() and not iskeyword(part) for part in name.split("."))
    return name if plain else backquote(name)


def backquote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def hide_names(text: str) -> tuple[str, dict[str, str]]:
    """Swap each backquoted name for an identifier, and return the text with a map back to the names."""
    stand_ins: dict[str, str] = {}

    def swap(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        return stand_ins.setdefault(match[1].replace("``", "`"), f"_quoted{len(stand_ins)}_")

    return _QUOTED.sub(swap, text), {stand_in: name for name, stand_in in stand_ins.items()}


def parse_tree(text: str) -> ast.expr:
    """Python's tree for the text, in which every column is one `ast.Name`, however it is spelled."""
    hidden, names = hide_names(text)
    hidden = re.sub(r""""[^"]*"|'[^']*'|\^""", lambda m: "**" if m[0] == "^" else m[0], hidden)
    try:
        if len(hidden) > _LONGEST:
            raise SyntaxError(f"it is longer than {_LONGEST:,} characters")
        if date := re.search(r"\b\d{4}-\d\d-\d\d\b", _QUOTED.sub("", hidden)):  # which would be a subtraction
            raise StudyError(f"In {text[:100]!r}: put the date in quotes, as '{date[0]}'.")
        return _Names(names).visit(ast.parse(hidden.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise StudyError(
            f"Cannot read the expression {text[:100]!r}: {getattr(error, 'msg', error)}. "
            "Put a column name with spaces or signs in `backquotes`, and compare with ==."
        ) from None


class _Names(ast.NodeTransformer):
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self.names.get(node.id, node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)  # Solar.R is a column, as in R
        return ast.Name(f"{owner.id}.{node.attr}") if isinstance(owner, ast.Name) else node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """A band's label stands for its code."""
        self.generic_visit(node)
        match node.left:
            case ast.Call(ast.Name("cut")) as call:
                labels = Bands.of(call).labels
                for item in (item for side in node.comparators for item in getattr(side, "elts", [side])):
                    if isinstance(item, ast.Constant) and isinstance(text := item.value, str):
                        if text not in labels:
                            raise StudyError(f"{ast.unparse(call)} has no band {text!r}. {suggestion(text, labels)}")
                        item.value = labels.index(text)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name):
            node.func.id = node.func.id.removeprefix("np.").removeprefix("numpy.")
            if node.func.id == "I" and len(node.args) == 1 and not node.keywords:
                return node.args[0]
        return node


@dataclass(frozen=True)
class Expression:
    """A checked expression. Conditions give 1 or 0, and NaN where a hole leaves them open."""

    tree: ast.expr
    variables: tuple[str, ...]

    @classmethod
    def of(cls, tree: ast.expr) -> "Expression":
        """Check a tree from `parse_tree`."""
        return cls(tree, tuple(dict.fromkeys(_variables(tree))))

    @property
    def column(self) -> str | None:
        """The column's name, if the expression is nothing but a column."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @cached_property
    def bands(self) -> Bands | None:
        """The bands whose codes are its values, if it is a call of `cut`."""
        match self.tree:
            case ast.Call(ast.Name("cut")) as call:
                return Bands.of(call)
        return None

    def text(self, inline: Callable[[str], str] = backquote) -> str:
        """Text that parses back to this expression, with `inline(name)` in place of each column."""
        return ast.unparse(_spelled(self.tree, inline))

    def evaluate(self, table: Table) -> np.ndarray:
        """Float64, shape (n,). What is undefined, such as log(-1), is NaN or infinite."""
        if self.column is not None:
            return table[self.column]
        with np.errstate(all="ignore"):
            return np.broadcast_to(_evaluate(self.tree, table), table.n_rows)

    def numbers(self, table: Table) -> np.ndarray:
        """As `evaluate`, but a column that holds levels gives what they are as numbers, not their codes."""
        return self.evaluate(table) if self.column is None else table.numbers(self.column)


@lru_cache(maxsize=16_384)
def expression(text: str) -> Expression:
    """Parse and check an expression, or raise `StudyError`."""
    return Expression.of(parse_tree(text))


def _variables(node: ast.expr) -> list[str]:
    match node:
        case ast.Name(name):
            return [name]
        case ast.Constant(int() | float() as number) if abs(number) < 1e300:
            return []
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            parts = [left, right]
        case ast.UnaryOp(ast.USub() | ast.Not(), operand):
            parts = [operand]
        case ast.BoolOp(_, parts):
            pass
        case ast.Compare(ast.Name(name), [op], [ast.Constant(str())]) if type(op) in _COMPARISONS:
            return [name]
        case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.List(items) | ast.Tuple(items)]) if items:
            parts = [ast.Compare(left, [ast.Eq()], [item]) for item in items]
        case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
            parts = [left, *rest]
        case ast.Call(ast.Name("cut"), arguments):
            Bands.of(node)
            parts = arguments[:1]
        case ast.Call(ast.Name(name), parts, []):
            if name not in FUNCTIONS:
                hint = _IN_R.get(name) or suggestion(name, [*FUNCTIONS, "cut"])
                raise StudyError(f"There is no function {name!r}. {hint}")
            if len(parts) != FUNCTIONS[name].nin:
                raise StudyError(f"{name}() takes {counted(FUNCTIONS[name].nin, 'argument')}, not {len(parts)}.")
        case _:
            raise StudyError(
                f"{ast.unparse(node)[:100]!r} is not allowed in an expression. Use columns, numbers, + - * / **, "
                f"comparisons, in, and, or, not, and the functions {', '.join(FUNCTIONS)}."
            )
    return [name for part in parts for name in _variables(part)]


def _spelled(node: Any, inline: Callable[[str], str]) -> Any:
    if isinstance(node, ast.Name):
        return ast.Name(inline(node.id))
    if isinstance(node, ast.Call):
        inputs = 1 if getattr(node.func, "id", None) == "cut" else len(node.args)  # the rest are its options
        return ast.Call(node.func, [*_spelled(node.args[:inputs], inline), *node.args[inputs:]], node.keywords)
    if isinstance(node, list):
        return [_spelled(item, inline) for item in node]
    if isinstance(node, ast.AST):
        return type(node)(**{key: _spelled(value, inline) for key, value in ast.iter_fields(node)})
    return node


def _evaluate(node: ast.expr, table: Table) -> Any:
    match node:
        case ast.Name(name):
            return table.numbers(name)
        case ast.Constant(int() | float() as number):
            return np.float64(number)
        case ast.BinOp(left, op, right):
            a, b = _evaluate(left, table), _evaluate(right, table)
            value = _ARITHMETIC[type(op)](a, b)
            return _unless_open(value, a, b) if isinstance(op, ast.Pow) else value  # NaN ** 0 is 1
        case ast.UnaryOp(op, operand):
            value = _evaluate(operand, table)
            return -value if isinstance(op, ast.USub) else _unless_open(value == 0, value)
        case ast.BoolOp(op, values):
            return _combine([_evaluate(value, table) for value in values], decisive=isinstance(op, ast.Or))
        case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.List(items) | ast.Tuple(items)]):
            found = _combine([_compare(left, ast.Eq(), item, table) for item in items], decisive=True)
            return found if isinstance(op, ast.In) else 1 - found
        case ast.Compare(left, ops, rest):
            pairs = zip([left, *rest], ops, rest, strict=False)
            return _combine([_compare(a, op, b, table) for a, op, b in pairs], decisive=False)
        case ast.Call(ast.Name("cut"), arguments):
            return Bands.of(node).codes(_evaluate(arguments[0], table))
        case ast.Call(ast.Name(name), arguments):
            return FUNCTIONS[name](*(_evaluate(argument, table) for argument in arguments))
    raise AssertionError(f"unchecked node {node!r}")


def level_code(column: Column, op: ast.cmpop, value: Any) -> int | None:
    """The code to compare a column with for a constant, or None if the two are to be compared as numbers."""
    equality, level = isinstance(op, ast.Eq | ast.NotEq), label(value)
    if level in column.levels and (equality or column.kind == "ordered" or isinstance(value, str)):
        return column.levels.index(level)
    if level in column.absent and equality:
        return -1
    if column.level_numbers is not None and not isinstance(value, str):
        return None
    if column.is_numeric:
        raise StudyError(f"Column {column.name!r} is numeric, so it cannot be compared with the text {value!r}.")
    raise StudyError(f"Column {column.name!r} has no level {value!r}. {suggestion(value, column.levels)}")


def day_number(column: Column, value: Any) -> float | None:
    """Text such as '2024-01-31' as a column of dates holds it. None for any other column or constant."""
    if column.time != "date" or not isinstance(value, str):
        return None
    try:
        return float(column.encode(pd.Series([datetime.fromisoformat(value)]))[0])
    except ValueError:
        raise StudyError(f"Column {column.name!r} holds dates, so write {value!r} like '2024-01-31'.") from None


def _compare(left: ast.expr, op: ast.cmpop, right: ast.expr, table: Table) -> Any:
    match left, right:
        case ast.Name(name), ast.Constant(value) if (day := day_number(table.columns[name], value)) is not None:
            right = ast.Constant(day)
        case ast.Name(name), ast.Constant(value) if (code := level_code(table.columns[name], op, value)) is not None:
            return _unless_open(_COMPARISONS[type(op)](table[name], code), table[name])
    a, b = _evaluate(left, table), _evaluate(right, table)
    return _unless_open(_COMPARISONS[type(op)](a, b), a, b)


def _unless_open(result: Any, *inputs: Any) -> Any:
    return np.where(reduce(np.logical_or, map(np.isnan, inputs)), np.nan, result)


def _combine(values: list[Any], *, decisive: bool) -> Any:
    """`or` (decisive is True) and `and`, in SQL's three-valued logic."""
    settled = reduce(np.logical_or, [~np.isnan(value) & ((value != 0) == decisive) for value in values])
    return np.where(settled, float(decisive), _unless_open(float(not decisive), *values))


def rule_inputs(table: Table, name: str) -> tuple[str, ...]:
    """The columns that a column's `applies_when` rule reads."""
    rule = table.columns[name].applies_when
    return expression(rule).variables if rule else ()


def not_applicable(table: Table, name: str) -> np.ndarray:
    """Mask of a column's structural blanks: empty cells in rows where its `applies_when` rule is false."""
    rule = table.columns[name].applies_when
    if rule is None:
        return np.zeros(table.n_rows, bool)
    return np.isnan(table[name]) & (expression(rule).evaluate(table) == 0)


def unknown(table: Table, name: str) -> np.ndarray:
    """Mask of a column's holes, shape (n,): its blanks, less the structural ones. These are the cells to impute.

    Parameters
    ----------
    table, name
        An encoded table, such as an imputer's `job.problem.table`, and one of its columns.

    Examples
    --------
    >>> import numpy as np
    >>> from gapfit.expressions import unknown
    >>> from gapfit.table import Column, Table
    >>> unknown(Table({"x": Column("x")}, {"x": np.array([1, np.nan])}, 2), "x").tolist()
    [False, True]
    """
    blank = np.isnan(table[name])
    return blank if table.columns[name].applies_when is None else blank & ~not_applicable(table, name)
