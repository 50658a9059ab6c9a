"""The tipping point: how far a column's fills must be off before a conclusion changes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from gapfit.core.workers import Workers
from gapfit.errors import DataError, FitError, StudyError, suggestion
from gapfit.fitting.fits import Fitter
from gapfit.imputation.base import Imputed, Tipping
from gapfit.imputation.shifts import is_two_level
from gapfit.pooling.terms import coefficients

_STEPS = 6  # grid points on each side of zero
_HALVINGS = 8
_CONCLUSIONS = {-1: "negative", 0: "not significant", 1: "positive"}


def search(
    fitter: Fitter, tipping: Tipping, shifted: Callable[[str, float], Imputed], workers: Workers
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Refit over a grid of shifts, and bisect wherever a term's interval gains or loses zero.

    `shifted` gives the variant's imputations with a column shifted further.

    Returns
    -------
    points, curve
        For each term the smallest shift that changes its conclusion (NaN if none within reach), and the
        pooled estimates at every point of the grid.
    """
    problem, name = fitter.problem, tipping.column
    reach = tipping.reach or 3.0 * (1.0 if is_two_level(problem, name) else float(np.nanstd(problem.table[name])))

    @cache
    def at(shift: float) -> pd.DataFrame:
        moved = replace(fitter, imputed=shifted(name, shift))
        table = pd.DataFrame(coefficients(moved.estimates(workers), problem.study.level)).set_index("term")
        return table.assign(sign=(table["conf_low"] > 0).astype(int) - (table["conf_high"] < 0))

    base = at(0.0).dropna(subset="estimate")
    terms = tipping.terms or tuple(term for term in base.index if term != "Intercept") or tuple(base.index)
    for term in (term for term in terms if term not in base.index):
        raise StudyError(f"The tipping search cannot follow {term!r}. {suggestion(term, base.index)}")
    grid = [0.0]
    for side in (-1, 1):
        for shift in side * reach * np.arange(1, _STEPS + 1) / _STEPS:
            try:
                at(shift)
            except (FitError, DataError):  # the shift has left the model's domain; the search ends there
                break
            grid.append(shift)
    grid.sort(key=abs)

    points = []
    for term in terms:
        before = base["sign"][term]
        changed = [shift for shift in grid if at(shift)["sign"][term] != before]
        crossings = []
        for far in (shift for shift in changed if np.isclose(abs(shift), abs(changed[0]))):
            near = far - np.sign(far) * reach / _STEPS
            for _ in range(_HALVINGS):
                middle = (near + far) / 2
                near, far = (middle, far) if at(middle)["sign"][term] == before else (near, middle)
            crossings.append(far)
        tip = min(crossings, key=abs, default=np.nan)
        after = _CONCLUSIONS[at(tip)["sign"][term]] if crossings else ""
        points.append((name, term, _CONCLUSIONS[before], tip, after, min(grid), max(grid)))
    figures = ["estimate", "conf_low", "conf_high", "p_value"]
    curve = pd.concat({shift: at(shift).loc[list(terms), figures] for shift in sorted(grid)}, names=["shift"])
    columns = ["column", "term", "conclusion", "tipping_point", "becomes", "searched_from", "searched_to"]
    return pd.DataFrame(points, columns=columns), curve.reset_index().assign(column=name, level=problem.study.level)
