"""How design columns belong to formula terms and to source variables."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from gapfit.design import Coding, Part, Term
from gapfit.design.formula import Factor
from gapfit.design.model_frame import Problem
from gapfit.expressions import expression
from gapfit.fitting.selection.options import term_label
from gapfit.fitting.selection.stack import Stack


def term_columns(problem: Problem, coding: Coding) -> list[list[int]]:
    """Each formula term's design columns. An indicator that several factors share belongs to each one's term."""
    blank = {name for name in problem.formula.predictors if np.isnan(problem.table[name]).any()}

    def is_of(part: Part, factor: Factor) -> bool:
        if part.source is not None:
            return part.source == factor.source and part.label.startswith(factor.label)
        own = blank.intersection(factor.expression.variables)
        return any(blank.intersection(expression(each.source).variables) == own for each in part.blanks)

    def shares(column: Term, term: tuple[Factor, ...]) -> bool:
        matches = np.array([[is_of(coding.parts[index], factor) for factor in term] for index in column.parts])
        return bool(matches.any(axis=0).all() and matches.any(axis=1).all())

    by_group: dict[str, list[int]] = {}
    for j, column in enumerate(coding.terms):
        by_group.setdefault(column.group, []).append(j)
    indicators = [j for j, column in enumerate(coding.terms) if coding.indicated(column)]
    columns = []
    for term in problem.formula.terms:
        has_blanks = any(blank.intersection(factor.expression.variables) for factor in term)
        shared = [j for j in indicators if shares(coding.terms[j], term)] if has_blanks else []
        columns.append(sorted({*by_group.get(term_label(term), ()), *shared}))
    return columns


def margins(coding: Coding) -> dict[int, list[int]]:
    """For each column that is a product, the columns made of only some of its parts."""
    by_part: dict[int, list[int]] = {}
    for j, term in enumerate(coding.terms):
        if term.parts:
            by_part.setdefault(min(term.parts), []).append(j)
    found = {
        j: [k for part in term.parts for k in by_part.get(part, ()) if set(coding.terms[k].parts) < set(term.parts)]
        for j, term in enumerate(coding.terms)
        if len(term.parts) > 1
    }
    return {j: within for j, within in found.items() if within}


def what_was_kept(coding: Coding, columns: Iterable[int]) -> pd.DataFrame:
    """`Fits.selection`: whether a model of these columns reads each variable's value, its blank, both or neither."""
    values, blanks = set[str](), set[str]()
    for part in (coding.parts[index] for j in columns for index in coding.terms[j].parts):
        (blanks if part.blanks else values).update(part.variables)
    names = list(dict.fromkeys(name for part in coding.parts for name in part.variables))
    indicated = {name for part in coding.parts if part.blanks for name in part.variables}
    kept = [("neither", "value", "blank", "both")[(name in values) + 2 * (name in blanks)] for name in names]
    return pd.DataFrame({"variable": names, "kept": kept, "has_indicator": [name in indicated for name in names]})


def path_estimates(stack: Stack, estimates: np.ndarray) -> pd.DataFrame:
    """`step, term, estimate, standardized` for the slopes that are not zero, from coefficients of shape (steps, p)."""
    steps, columns = np.nonzero(estimates[:, stack.has_intercept :])
    columns += stack.has_intercept
    values, terms = estimates[steps, columns], np.array(stack.names, object)[columns]
    return pd.DataFrame(
        {"step": steps, "term": terms, "estimate": values, "standardized": values * stack.spread[columns]}
    )
