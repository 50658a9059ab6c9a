"""A linear predictor, split among its source columns by Shapley's rule (Štrumbelj and Kononenko, 2014).

A column's share is what the predictor gains when the column goes from its training average to the row's value,
averaged over the orders in which the columns can do so. It depends on the fitted function alone, and not on how
the design happens to write it: units, origins and reference levels change nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import permutations, product
from math import prod
from typing import Any

import numpy as np

from gapfit.design import BlankKind, Part, Term
from gapfit.design.new_rows import NewRows, training_average
from gapfit.expressions import expression
from gapfit.table import Table

INTERCEPT = "Intercept"

_EVERY_ORDER = 4  # columns in one term; with more, one order and its reverse, which is exact for pairwise effects

Piece = Part | BlankKind
"""What a term is a product of, once an indicator that several factors share is written as the sum of theirs."""


def linear_contributions(
    coefficient: Callable[[int], Any], design: np.ndarray, rows: NewRows, table: Table, typical: Mapping[str, float]
) -> dict[str, np.ndarray]:
    """Arrays of shape (n,) for `Intercept` and each source column, whose sum is the linear predictor.

    Parameters
    ----------
    coefficient
        Gives a design column's coefficient: one number, or one for each row.
    design, rows, table
        The same rows as a matrix, as the coding reads them, and as they were encoded.
    typical
        Where a column stands, in an expression of several, until it takes the row's value.
    """
    coding, pieces = rows.coding, _Pieces(design, rows, table, typical)
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(design)))
    for column, term in enumerate(coding.terms):
        slope, parts = coefficient(column), [coding.parts[index] for index in term.parts]
        sums: list[tuple[Piece, ...]] = [part.blanks or (part,) for part in parts]
        weight = slope / prod(map(len, sums))
        for factors in product(*sums):
            for name, share in _shares(factors, pieces):
                totals[name] += weight * share
        if len(parts) > 1 or not (parts and parts[0].source):
            # A predicted product is not the product of its predicted factors. The rest belongs to the holes.
            rest = design[:, column] - prod(sum(map(pieces.actual, each)) / len(each) for each in sums)
            if rest.any():
                names = coding.variables(term)
                holes = np.array([np.isnan(rows.table[name]) for name in names])
                holes |= ~holes.any(axis=0)
                for name, share in zip(names, holes / holes.sum(axis=0), strict=True):
                    totals[name] += slope * rest * share
    return dict(totals)


def _shares(factors: tuple[Piece, ...], pieces: "_Pieces") -> Iterator[tuple[str, Any]]:
    """The product at the training averages, then what each column adds to it in each order."""
    names = sorted({name for factor in factors for name in _variables(factor)})
    value = cache(lambda known: prod(pieces.given(factor, known) for factor in factors))
    yield INTERCEPT, value(frozenset())
    orders = list(permutations(names)) if len(names) <= _EVERY_ORDER else [tuple(names), tuple(reversed(names))]
    for order in orders:
        for k, name in enumerate(order):
            yield name, (value(frozenset(order[: k + 1])) - value(frozenset(order[:k]))) / len(orders)


def _variables(piece: Piece) -> tuple[str, ...]:
    return expression(str(piece.source)).variables


class _Pieces:
    """The values of a coding's pieces when only some columns have the rows' values."""

    def __init__(self, design: np.ndarray, rows: NewRows, table: Table, typical: Mapping[str, float]) -> None:
        self.rows, self.table, self.typical = rows, table, typical
        parts, terms = rows.coding.parts, enumerate(rows.coding.terms)
        self._alone = {parts[term.parts[0]]: design[:, column] for column, term in terms if len(term.parts) == 1}
        self._found: dict[tuple[str, frozenset[str]], dict[Piece, np.ndarray]] = {}

    def actual(self, piece: Piece) -> np.ndarray:
        """Its value in the rows. If it is a term by itself, the design has it, with any predicted holes."""
        if isinstance(piece, BlankKind):
            return self.rows.holds(piece).astype(np.float64)
        return self._alone[piece] if piece in self._alone else self._evaluated(piece, frozenset())

    def given(self, piece: Piece, known: frozenset[str]) -> Any:
        """Its value when the columns that are not `known` are average, which is never blank."""
        names = _variables(piece)
        if not (others := frozenset(names) - known):
            return self.actual(piece)
        if len(names) > 1:
            return self._evaluated(piece, others)
        return 0.0 if isinstance(piece, BlankKind) else training_average(piece)

    def _evaluated(self, piece: Piece, others: frozenset[str]) -> np.ndarray:
        source, coding = str(piece.source), self.rows.coding
        if (source, others) not in self._found:
            values = [part for part in coding.parts if part.source == source]
            kinds = [kind for part in coding.parts for kind in part.blanks if kind.source == source]
            parts = (*values, *(Part("", blanks=(kind,)) for kind in kinds))
            own = replace(coding, parts=parts, terms=tuple(Term("", (k,), "") for k in range(len(parts))))
            # With no typical value, infinity leaves the expression at its own training average.
            moved = {name: np.full(self.table.n_rows, self.typical.get(name, np.inf)) for name in others}
            matrix = NewRows(own, self.table.updated(moved)).matrix()
            self._found[source, others] = dict(zip((*values, *kinds), matrix.T, strict=True))
        return self._found[source, others][piece]
