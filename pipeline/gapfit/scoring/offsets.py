"""A formula's `offset()` terms in new rows."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from gapfit.expressions import expression
from gapfit.scoring.shapley import INTERCEPT
from gapfit.table import Table


def offset_label(source: str) -> str:
    """The term as a formula writes it."""
    return f"offset({expression(source).text(str)})"


def offset_values(source: str, table: Table) -> np.ndarray:
    """Shape (n,): NaN where it is blank or not finite. Nothing can stand in for it, so such a row has no score."""
    values = expression(source).numbers(table)
    return np.where(np.isfinite(values), values, np.nan)


def offset_shares(source: str, table: Table, typical: Mapping[str, float]) -> dict[str, np.ndarray]:
    """An offset as its value for a typical row, under `Intercept`, and what each of its columns adds to that.

    The columns take the row's values one at a time, in their order and in its reverse. An undefined step counts as 0.
    """
    names = expression(source).variables
    shares = {name: np.zeros(table.n_rows) for name in names}

    def given(known: tuple[str, ...]) -> np.ndarray:
        others = {name: np.full(table.n_rows, typical[name]) for name in names if name not in known}
        return np.nan_to_num(offset_values(source, table.updated(others)))

    for order in (names, names[::-1]):
        steps = pairwise(given(order[:k]) for k in range(len(names) + 1))
        for name, (before, after) in zip(order, steps, strict=True):
            shares[name] += (after - before) / 2
    return {INTERCEPT: given(()), **shares}
