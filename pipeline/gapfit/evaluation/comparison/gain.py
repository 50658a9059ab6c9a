"""How much each column's indicators of missingness lower the informative variant's held-out loss."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from gapfit.design import Coding
from gapfit.design.new_rows import NewRows
from gapfit.errors import FitError
from gapfit.fitting import Fitter
from gapfit.models import Estimate, Response
from gapfit.scoring import Scorer
from gapfit.table import Table

_LONG_STEP = 0.05  # a rise in the loss, as a share of it


def indicator_gains(
    scorer: Scorer, fitter: Fitter, fit: Estimate, table: Table, response: Response
) -> dict[str, np.ndarray]:
    """For each column with an indicator, how much each held-out row's loss rises if its blanks say nothing.

    To say nothing is a linear constraint R β = 0. In place of a refit for each column, the constrained estimate
    is taken as β − V Rᵀ (R V Rᵀ)⁻¹ R β, with V the covariance. For least squares that is the refit; otherwise it
    is the first Newton step toward it. A long step overshoots, most of all along a spline, so then it does refit.
    """
    family, rows = scorer.family, NewRows(scorer.coding, table)
    design, offsets = rows.matrix(), list(scorer.offsets(table, rows).values())
    offset = np.sum(offsets, axis=0) if offsets else None

    def losses(estimate: Estimate, own: list[int], constraints: np.ndarray) -> np.ndarray:
        params = estimate.params.copy()
        params[own] -= constraints @ params  # what is left where a term has no variance
        estimate = replace(estimate, params=params)
        return family.loss(response, family.predict(design, estimate, offset), estimate)

    full, gains = losses(replace(scorer.estimate, params=fit.params), [], np.empty((0, len(fit.params)))), {}
    for name, (own, constraints) in _constraints(scorer.coding, fit).items():
        pull = fit.covariance @ constraints.T
        variance = constraints @ pull
        scale = np.sqrt(np.where(variance.diagonal() > 0, variance.diagonal(), 1.0))
        inverse = np.linalg.pinv(variance / np.outer(scale, scale), 1e-10, hermitian=True) / np.outer(scale, scale)
        params = fit.params - pull @ inverse @ (constraints @ fit.params)
        gains[name] = losses(replace(scorer.estimate, params=params), own, constraints) - full
        if gains[name].sum() > _LONG_STEP * np.abs(full).sum() and (refit := _refit(fitter, fit, own, constraints)):
            gains[name] = losses(refit, own, constraints) - full
    return gains


def _refit(fitter: Fitter, fit: Estimate, own: list[int], constraints: np.ndarray) -> Estimate | None:
    """The fit in which the indicators' columns are folded into those that they must follow, if it has a maximum."""
    x, response = fitter.data(0)
    x, column = x.copy(order="F"), fit.design_column
    for k, row in zip(own, constraints, strict=True):
        indicator = x[:, column[k]].copy()
        for other in np.flatnonzero(row):
            x[:, column[other]] -= row[other] * indicator
    try:
        refit = fitter.fit_design(x, response)
    except FitError:
        return None
    return None if refit.separated else refit


def _constraints(coding: Coding, fit: Estimate) -> dict[str, tuple[list[int], np.ndarray]]:
    """By column: the parameters of its indicators, and a row of R for each.

    A number's indicator says nothing at 0. A category's says nothing at the average of the levels' effects, since
    0 would make a blank the reference level.
    """
    params_of, levels_of = defaultdict(list), defaultdict(list)
    for k, column in enumerate(fit.design_column):
        if column >= 0:
            params_of[frozenset(coding.terms[column].parts)].append(k)
    for index, part in enumerate(coding.parts):
        if part.level is not None and part.mean is None:  # a cut is filled as a number is
            levels_of[part.source].append(index)
    rows: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for parts, own in params_of.items():
        for index in sorted(parts):
            indicator = coding.parts[index]
            if not indicator.blanks or indicator.blanks[0].kind == "not_applicable":
                continue
            levels = [level for each in indicator.blanks for level in levels_of[each.source]]
            for equation, k in enumerate(own):
                row = rows[", ".join(indicator.variables)][k] = np.zeros(len(fit.params))
                row[k] = 1
                for level in levels:
                    if sibling := params_of.get(parts - {index} | {level}):
                        row[sibling[equation]] -= coding.parts[level].share
    return {name: (list(each), np.array(list(each.values()))) for name, each in rows.items()}
