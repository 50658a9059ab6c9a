"""A model formula as terms made of checked factors. formulaic does the algebra, and evaluates nothing."""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from keyword import kwlist
from typing import Any

import numpy as np

from gapfit.core import limits
from gapfit.core.bands import R_WORDS, literal_options
from gapfit.errors import DataError, StudyError
from gapfit.expressions import Expression, backquote, expression, hide_names, parse_tree, quote
from gapfit.study.random_term import split_random_term
from gapfit.table import Table

CURVES = {"center": (), "scale": (), "poly": ("degree", "raw"), "bs": ("df", "knots", "degree"), "ns": ("df", "knots")}
"""Transforms that learn from the training rows, with their arguments."""

_DOT = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w.])\.(?![\w.])""")
_NAME = re.compile(r""""[^"]*"|'[^']*'|(?<![\w.])[^\W\d][\w.]*(?![\w.]|\s*(\(|=[^=]))""")  # or text in quotes
_SPECIAL = re.compile(r"(offset|strata)\s*\(")
_SUM_OF_NAMES = re.compile(r"\s*[A-Za-z_][\w.]*(\s*\+\s*[A-Za-z_][\w.]*)*\s*")


@dataclass(frozen=True)
class Factor:
    """One variable or transform. `source` is an expression's text, in which derived columns are spelled out.

    `reference` is the code of the level that the others are compared with, if that is not the first.
    """

    label: str
    source: str
    curve: str | None = None
    arguments: tuple[tuple[str, Any], ...] = ()
    as_levels: bool = False
    reference: int | None = None

    @property
    def expression(self) -> Expression:
        return expression(self.source)

    @property
    def level_order(self) -> tuple[str, ...]:
        """The levels declared for a derived column, with a condition's False and True as 0 and 1."""
        return tuple({"False": "0", "True": "1"}.get(level, level) for level in dict(self.arguments).get("levels", ()))

    def levels(self, table: Table) -> dict[int, str]:
        """Each level's code and label, in order; none for a number. An expression has the values that it takes."""
        source = self.expression
        if source.column is not None:
            return dict(enumerate(table.columns[source.column].levels))
        if source.bands:
            return dict(enumerate(source.bands.labels))
        if not self.as_levels:
            return {}
        values = np.unique(source.evaluate(table))
        values = values[np.isfinite(values)]
        if (values % 1).any():
            raise DataError(
                f"The derived column {self.label!r} is to hold levels, but not all its values are whole numbers. "
                "Scale it or put it in floor(), or declare its type as numeric."
            )
        limits.require_at_most(len(values), limits.LEVELS, f"levels in {self.label!r}", "Make wider groups.")
        codes = {str(int(value)): int(value) for value in values}
        return {codes[level]: level for level in (*self.level_order, *codes) if level in codes}


@dataclass(frozen=True)
class RandomEffects:
    """`(1 + x | group)`: what varies between the levels of a column. Each slope is one of the formula's terms too."""

    group: str
    intercept: bool = True
    slopes: tuple[tuple[Factor, ...], ...] = ()

    @property
    def slope_labels(self) -> set[str]:
        """Each slope as the formula writes it, which is the `group` of its design columns."""
        return {":".join(factor.label for factor in term) for term in self.slopes}


@dataclass(frozen=True)
class Formula:
    """`outcome ~ terms`, each term a product of factors. `removed` has the columns that only follow a minus.

    The group of a `random` term is not among the `predictors`: it is never imputed, and has no design column.
    Nor are the columns of `offsets` and `strata`, which are the arguments of its `offset()` and `strata()` terms.
    """

    outcome: Factor | None
    terms: tuple[tuple[Factor, ...], ...]
    intercept: bool = True
    removed: tuple[str, ...] = ()
    random: RandomEffects | None = None
    offsets: tuple[Factor, ...] = ()
    strata: tuple[Factor, ...] = ()

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The distinct factors on the right."""
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns that the right-hand side reads."""
        return columns_of(self.factors)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that either side reads."""
        left = self.outcome.expression.variables if self.outcome else ()
        return tuple(dict.fromkeys((*left, *self.predictors)))

    @property
    def given(self) -> tuple[str, ...]:
        """The columns of the `offsets` and the `strata`, which may have no hole."""
        return columns_of((*self.offsets, *self.strata))

    @property
    def nonlinear(self) -> frozenset[str]:
        """The columns that enter an interaction or a non-linear transform."""
        return frozenset(
            name
            for term in self.terms
            for factor in term
            if len(term) > 1 or factor.expression.column is None or factor.curve in ("poly", "bs", "ns")
            for name in factor.expression.variables
        )


def columns_of(factors: Iterable[Factor]) -> tuple[str, ...]:
    """The distinct columns that some factors read."""
    return tuple(dict.fromkeys(name for factor in factors for name in factor.expression.variables))


def has_dot(text: str) -> bool:
    """Whether a formula uses "." for all the other columns."""
    return any(match[1] is None for match in _DOT.finditer(hide_names(text)[0]))


def spell_out(source: Expression, derived: Mapping[str, str], within: tuple[str, ...] = ()) -> str:
    """An expression's text with each derived column replaced by its definition."""

    def inline(name: str) -> str:
        if name in within:
            raise StudyError(f"The derived column {name!r} is defined in terms of itself.")
        if name not in derived:
            return backquote(name)
        return f"({spell_out(expression(derived[name]), derived, (*within, name))})"

    text = source.text(inline)
    expression(text)  # refuses a chain of definitions that has grown too long
    return text


@lru_cache(maxsize=256)
def parse_formula(
    text: str,
    others: tuple[str, ...] = (),
    derived: tuple[tuple[str, str], ...] = (),
    levels: tuple[tuple[str, tuple[str, ...]], ...] = (),
) -> Formula:
    """Parse a formula, or raise `StudyError`.

    Parameters
    ----------
    others
        The columns that "." stands for.
    derived
        Pairs of a derived column and its definition.
    levels
        Pairs of a derived column that is categorical, and the levels declared for it, if any.
    """
    if term := split_random_term(text):
        fixed = parse_formula(term.fixed, others, derived, levels)
        effects = parse_formula(f"~ {term.effects}", (), derived, levels)
        return replace(fixed, random=_random_effects(term.group, effects, fixed, has_dot(term.fixed) and not others))
    hidden, names = hide_names(text)
    stand_in = {name: key for key, name in names.items()}
    for name in others:
        names[stand_in.setdefault(name, f"_other{len(names)}_")] = name
    left, _, right = hidden.rpartition("~")
    if "~" in left:
        raise StudyError(f"The formula {text!r} has more than one '~'.")
    # A column must have one spelling, or "- x" would not remove it from ".".
    right = _NAME.sub(lambda match: stand_in.get(match[0], match[0]), right)
    every = " + ".join(stand_in[name] for name in others)
    if _DOT.fullmatch(right.strip()):
        right = every or "1"
    right = _DOT.sub(lambda match: match[1] or f"({every or '_nothing_ - _nothing_'})", right)

    def named(code: str) -> str:
        return re.sub(r"_(quoted|other)\d+_", lambda m: quote(names.get(m[0], m[0])), code)

    def factor(code: str) -> Factor:
        return _factor(named(code), dict(derived), dict(levels))

    codes, special = list[tuple[str, ...]](), {"offset": list[Factor](), "strata": list[Factor]()}
    for codes_of_term in _expand(" ".join(right.split()), text):
        if len(codes_of_term) == 1 and (call := _SPECIAL.match(codes_of_term[0])):
            special[call[1]] += _special(named(codes_of_term[0]), dict(derived), dict(levels))
        else:
            codes.append(codes_of_term)
    terms = tuple(dict.fromkeys(tuple(map(factor, term)) for term in codes if term != ("1",)))
    outcome = factor(left.strip()) if left.strip() else None
    if outcome and (outcome.curve or not outcome.expression.variables):
        raise StudyError(f"The outcome {outcome.label!r} must be a column, or arithmetic on columns.")
    formula = Formula(outcome, terms, ("1",) in codes, (), None, tuple(special["offset"]), tuple(special["strata"]))
    if not terms and not formula.intercept:
        raise StudyError(f"The formula {text!r} has no term. Write 'y ~ 1' for the intercept alone.")
    if "-" not in right:
        return formula
    spelled = (match[0] for match in _NAME.finditer(right) if match[0][0] not in "\"'")
    found = {names.get(name, name) for name in spelled} - {"_nothing_", *kwlist, *R_WORDS}
    return replace(formula, removed=tuple(sorted(found.difference(formula.variables, formula.given, others))))


def _random_effects(group: str, effects: Formula, fixed: Formula, unexpanded: bool) -> RandomEffects:
    """The `effects` that vary by `group`. While "." is `unexpanded`, it may yet stand for any slope."""
    if group in (*fixed.variables, *effects.variables):
        raise StudyError(
            f"{group!r} is the group of the random term, so it cannot also be the outcome or a predictor. "
            "Remove it from the rest of the formula."
        )
    if effects.given:
        raise StudyError("offset() and strata() go outside the brackets of the random term.")
    as_fixed = {frozenset(term): term for term in fixed.terms}
    for term in effects.terms:
        if frozenset(term) not in as_fixed and not unexpanded:
            label = ":".join(factor.label for factor in term)
            raise StudyError(
                f"The slope of {label} varies by {group!r} around its average, which the formula lacks. "
                f"Add '+ {label}' outside the brackets."
            )
    return RandomEffects(group, effects.intercept, tuple(as_fixed.get(frozenset(term), term) for term in effects.terms))


def _expand(right: str, text: str) -> list[tuple[str, ...]]:
    """Each term's factors as code, with ("1",) for the intercept."""
    way_out = "Name the terms that you need, rather than every interaction."
    if _SUM_OF_NAMES.fullmatch(right):  # formulaic takes long to import, and recurses once for each "+"
        names = dict.fromkeys(name.strip() for name in right.split("+"))
        limits.require_at_most(len(names), limits.TERMS, "terms in the formula", way_out)
        return [("1",), *((name,) for name in names)]

    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    try:
        if not right:
            raise SyntaxError("there is nothing after '~'")
        limits.require_at_most(_size(parser.get_ast(right)), 20 * limits.TERMS, "products in the formula", way_out)
        terms = [tuple(factor.expr for factor in term.factors) for term in parser.get_terms(right).root]
    except (FormulaicError, SyntaxError, RecursionError, ValueError, TypeError, StopIteration) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise StudyError(
            f"Cannot read the formula {text[:200]!r}: {reason}. Write it like 'y ~ x + log(z) + x:z', "
            "with `backquotes` around a name that has spaces or signs."
        ) from None
    limits.require_at_most(len(terms), limits.TERMS, "terms in the formula", way_out)
    return sorted(terms, key=len)


def _size(node: Any) -> int:
    """An upper bound on the products that formulaic would form, found without forming them."""
    total = 0
    while (symbol := getattr(getattr(node, "operator", None), "symbol", None)) in ("+", "-"):
        total += sum(map(_size, node.args[1:]))
        node = node.args[0]
    if symbol is None:
        return total + 1
    left, right = map(_size, node.args)
    if symbol in ("**", "^"):
        power = str(node.args[1])
        if not power.isdigit() or not 0 < int(power) <= 10:
            raise SyntaxError(
                f"the power of a sum of terms is a whole number up to 10; write I(x**{power}) for a value"
            )
        if left == 1:
            raise SyntaxError(f"a single term to the power {power} is just that term; write I(x**{power}) for a power")
        return total + left ** int(power)
    return total + left * right + (0 if symbol == ":" else left + right)


def _special(code: str, derived: Mapping[str, str], levels: Mapping[str, tuple[str, ...]]) -> list[Factor]:
    """The argument of `offset()`, which is a number, or those of `strata()`, which hold levels."""
    call, is_offset = parse_tree(code), code.startswith("offset")
    if not isinstance(call, ast.Call) or call.keywords or not call.args or (is_offset and len(call.args) > 1):
        raise StudyError(f"In {code}: offset() takes one column or expression, and strata() one or more columns.")
    factors = [_factor(Expression.of(argument).text(quote), derived, levels) for argument in call.args]
    for factor in factors:
        if is_offset and factor.as_levels:
            raise StudyError(f"{code} needs a number, but {factor.label} holds levels.")
        if not (is_offset or factor.as_levels or factor.expression.column):
            raise StudyError(f"In {code}: a stratum is a level of a column, or a band of cut().")
    return [replace(factor, as_levels=not is_offset) for factor in factors]


def _factor(code: str, derived: Mapping[str, str], levels: Mapping[str, tuple[str, ...]]) -> Factor:
    tree = ast.Name(code) if re.fullmatch(r"[^\W\d][\w.]*", code) else parse_tree(code)
    curve, arguments, as_levels = None, {}, False
    if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and tree.args:
        name, inner = tree.func.id, tree.args[0]
        if name == "C":
            if not isinstance(inner, ast.Name) or len(tree.args) > 1 or tree.keywords:
                raise StudyError(f"In {code}: C() takes one column. Choose its `reference` under `columns`.")
            tree, as_levels = inner, True
        elif name in CURVES:
            curve, arguments, tree = name, _arguments(tree, CURVES[name], code), inner
    source = Expression.of(tree)
    if not source.variables:
        raise StudyError(f"The term {code!r} reads no column. Put a name that starts with a digit in `backquotes`.")
    label = source.column if source.column is not None and not curve else code
    if source.column and source.column in levels:
        if curve:
            raise StudyError(f"{code} needs a numeric column, but {source.column!r} is declared to hold levels.")
        as_levels, arguments = True, {"levels": levels[source.column]}
    text = spell_out(source, derived)
    if curve and expression(text).bands:
        raise StudyError(f"{code} needs a number, but cut() gives levels.")
    return Factor(label, text, curve, tuple(arguments.items()), as_levels or bool(expression(text).bands))


def _arguments(call: ast.Call, names: tuple[str, ...], code: str) -> dict[str, Any]:
    try:
        values = literal_options(call, names)
        if "knots" in values:
            values["knots"] = tuple(map(float, np.atleast_1d(values["knots"])))
        if not all(isinstance(value, int) and 0 <= value <= 50 for key, value in values.items() if key != "knots"):
            raise ValueError
    except (ValueError, TypeError):
        takes = f"a column, then {', '.join(names)} (whole numbers up to 50, or True)" if names else "one column"
        raise StudyError(f"In {code}: this transform takes {takes}.") from None
    return values
