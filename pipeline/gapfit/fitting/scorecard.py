"""`scorecard`: bins, their weights of evidence, a logistic regression on those, and whole points (Siddiqi's recipe)."""

from collections.abc import Iterator
from dataclasses import replace
from math import log
from typing import Literal

import numpy as np
from pydantic import Field

from gapfit.core.records import Event
from gapfit.core.workers import Workers, one_blas_thread
from gapfit.design import BlankKind, Coding
from gapfit.design.formula import Factor
from gapfit.design.new_rows import NewRows
from gapfit.errors import FitError, StudyError, listing
from gapfit.expressions import expression
from gapfit.fitting import binning
from gapfit.fitting.evidence import Evidence
from gapfit.fitting.fits import Fitter
from gapfit.fitting.learners.training import shared
from gapfit.fitting.monotone import directions
from gapfit.fitting.points import Characteristic, Scorecard
from gapfit.fitting.registry import Fit
from gapfit.imputation import Options
from gapfit.models import Estimate, Response, family_for
from gapfit.models.deviance import Deviance
from gapfit.study import Study

_SIGNS = {"increasing": (1,), "decreasing": (-1,), "auto": (1, -1), "none": (0,)}
_PRIOR_PRECISION = 1.0  # of a coefficient, which is 1 for a variable that says nothing of the others


class ScorecardOptions(Options):
    """The keys of `fit: {kind: scorecard}`."""

    monotone: bool | dict[str, Literal["increasing", "decreasing", "auto", "none"]] = True
    max_bins: int = Field(default=8, ge=2, le=50, description="Of a variable's values; its blanks have more")
    min_share: float = Field(default=0.01, gt=0, le=0.5, description="Of all rows, in each bin of values")
    points: float = Field(default=600, ge=-1e6, le=1e6, description="The total at which the odds are `odds`")
    odds: float = Field(default=50, gt=0, description="Non-events for each event")
    double_every: float = Field(default=20, ge=1, le=1e6, description="The points that double the odds")

    def check(self, study: Study) -> None:
        family = family_for(study)
        if family.outcome != "binary" or family.link != "logit":
            raise StudyError(
                f"A scorecard's points are log-odds, which {family.title} does not have. "
                "Use family: binomial with the logit link, or another fit."
            )


def _learn(fitter: Fitter, options: ScorecardOptions, workers: Workers) -> tuple[Estimate, ...]:
    if not fitter.variant.method.informative:
        raise StudyError(
            f"A scorecard gives blanks bins of their own, so it takes no method: {fitter.variant.method_name}. "
            "Leave the method out."
        )
    coding, table = fitter.coding, fitter.table(0)
    response, rows = fitter.problem.response(table), NewRows(coding, table)
    y, weights = response.y, fitter.evidence.weights
    if not (0 < weights @ y < weights.sum()) or np.ptp(y[weights > 0]) == 0:
        raise FitError(f"{fitter.problem.outcome!r} has one value in all rows, and a scorecard needs both.")
    factors = _factors(fitter)
    signs = _signs(factors, rows, options)
    inflation = _design_effects(fitter.evidence, factors, rows, y)
    found = [
        _binned(name, each, rows, y, weights / inflation[name], signs[name], options) for name, each in factors.items()
    ]
    binned, turning = [each for each, _ in found], [each.name for each, turns in found if turns]
    x = np.ones((len(y), 1 + len(binned)), order="F")
    for column, each in zip(x.T[1:], binned, strict=True):
        column[:] = -each.woe[each.bins(rows)]
    with one_blas_thread():
        independent = Response(y, offset=response.offset, weights=weights / np.mean([*inflation.values()] or 1))
        params, covariance = _regression(x, fitter.problem.family.deviance(independent))

    per_point, unit = -log(2) / options.double_every, response.mean_weight / weights.mean()
    scaled = tuple(
        replace(
            each,
            points=np.round(-slope * each.woe / per_point).astype(np.int64),
            counts=each.counts * unit * inflation[each.name],
        )
        for each, slope in zip(binned, params[1:], strict=True)
    )
    base = round(options.points + (params[0] + log(options.odds)) / per_point)
    card = Scorecard(base, scaled, options.points, options.odds, options.double_every)
    loglik = (
        -_loss(card.log_odds(card.total(rows)) + (0 if response.offset is None else response.offset), y, weights) * unit
    )
    null = -_loss(np.full(len(y), log(weights @ y / (weights @ (1 - y)))), y, weights) * unit
    estimate = Estimate(
        terms=("Intercept", *(f"{each.name} WoE" for each in binned)),
        design_column=(-1, *(_design_column(coding, each.source) for each in binned)),
        params=np.append(params[0], 0.0 - params[1:]),
        covariance=covariance,
        n_rows=len(y),
        df_residual=len(y) - len(params),
        nuisance=card.arrays(coding),
        statistics={"r_squared": 1 - loglik / null, "loglik": loglik, "deviance": -2 * loglik},
        events=tuple(_events(fitter, card, turning)),
    )
    return (estimate,)


def _design_effects(evidence: Evidence, factors: dict[str, Factor], rows: NewRows, y: np.ndarray) -> dict[str, float]:
    """By characteristic, how many rows of a cluster say as much about it as one independent row. Only ranks count."""
    if evidence.clusters is None:
        return dict.fromkeys(factors, 1.0)
    ranks = (np.unique(each.expression.evaluate(rows.table), return_inverse=True)[1] for each in factors.values())
    return {name: evidence.design_effects(x[:, None], y).item() for name, x in zip(factors, ranks, strict=True)}


def _factors(fitter: Fitter) -> dict[str, Factor]:
    """The formula's columns and expressions by name, each once. Bins take the place of a curve."""
    by_source: dict[str, Factor] = {}
    for factor in fitter.problem.formula.factors:
        by_source.setdefault(factor.expression.text(), factor)
    named = {}
    for factor in by_source.values():
        source = factor.expression
        named[source.column or (source.text(str) if factor.curve else factor.label)] = factor
    return named


def _signs(factors: dict[str, Factor], rows: NewRows, options: ScorecardOptions) -> dict[str, tuple[int, ...]]:
    """The directions that each characteristic's rate of events may take."""
    sources = {name: factor.source for name, factor in factors.items()}
    unordered = [name for name, factor in factors.items() if _is_unordered(factor, rows)]
    asked = directions(options.monotone if isinstance(options.monotone, dict) else {}, sources, unordered, rows.table)
    return {name: _SIGNS[asked.get(name, "none" if options.monotone is False else "auto")] for name in factors}


def _is_unordered(factor: Factor, rows: NewRows) -> bool:
    column = rows.table.columns.get(factor.expression.column or "")
    return column.kind == "categorical" if column else factor.as_levels and not factor.expression.bands


def _binned(
    name: str,
    factor: Factor,
    rows: NewRows,
    y: np.ndarray,
    weights: np.ndarray,
    signs: tuple[int, ...],
    options: ScorecardOptions,
) -> tuple[Characteristic, bool]:
    """A characteristic's bins and weights of evidence, with no points yet, and whether `auto` hides a turn in risk."""

    def tally(groups: np.ndarray, where: np.ndarray, size: int) -> np.ndarray:
        return np.column_stack(
            [np.bincount(groups, weights[where] * share, size) for share in (1 - y[where], y[where])]
        )

    values, overall = factor.expression.evaluate(rows.table), np.array([weights @ (1 - y), weights @ y])
    seen = np.isfinite(values) & (weights > 0)
    distinct, which = np.unique(values[seen], return_inverse=True)
    column, none = rows.table.columns.get(factor.expression.column or ""), np.empty(0)
    ranks, chance, fine = np.arange(len(distinct)), 0.0, none
    if is_number := column.is_numeric if column else not factor.as_levels:
        dates = bool(column and column.time == "date")
        fine = binning.fine_cuts(distinct, np.bincount(which, weights[seen]), dates=dates)
        ranks = np.searchsorted(fine, distinct, side="right")
    elif _is_unordered(factor, rows):
        (ranks, chance), signs = binning.level_order(tally(which, seen, len(distinct)), overall), (1,)
    counts = tally(ranks[which], seen, ranks.max() + 1)
    least = options.min_share * overall.sum() * (1 - 1e-9)
    starts = binning.runs(counts, signs, options.max_bins, least, chance)
    turns = signs == _SIGNS["auto"] and binning.turns(counts, options.max_bins, least)
    while signs != (0,):  # steadying a thin bin may take it past its neighbour
        merged = np.add.reduceat(counts, starts)
        steps = np.diff(binning.weights_of_evidence(merged, overall)) * np.diff(merged[:, 1] / merged.sum(axis=1))
        if not (steps > 0).any():
            break
        starts = np.delete(starts, 1 + (steps > 0).argmax())

    blanks = _blanks(factor, rows)
    of_blanks = [tally(np.zeros(mask.sum(), np.intp), mask, 1) for mask in map(rows.holds, blanks)]
    counts = np.vstack([np.add.reduceat(counts, starts), *of_blanks])
    if is_number:
        cuts, codes, groups = fine[starts[1:] - 1], none, np.empty(0, np.intp)
    else:
        cuts, codes, groups = none, distinct, np.searchsorted(starts, ranks, side="right") - 1
    woe = binning.weights_of_evidence(counts, overall) * (len(counts) > 1)
    return Characteristic(name, factor.source, blanks, cuts, codes, groups, counts, woe, none), turns


def _blanks(factor: Factor, rows: NewRows) -> tuple[BlankKind, ...]:
    """The ways in which a factor is blank. The coding lists those that several factors share under the first."""
    names, kinds = set(factor.expression.variables), [each for part in rows.coding.parts for each in part.blanks]
    related = [each for each in kinds if names.intersection(expression(each.source).variables)]
    found, covered = [], np.zeros(rows.table.n_rows, bool)
    for each in sorted(related, key=lambda each: each.source != factor.source):
        mask = rows.holds(own := replace(each, source=factor.source))
        if mask.any() and np.array_equal(mask, rows.holds(each)) and not (mask & covered).any():
            found.append(own)
            covered |= mask
    return tuple(found)


def _loss(eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ (y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)))


def _regression(x: np.ndarray, deviance: Deviance) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and their covariance. `x` starts with the intercept.

    No slope may be negative, which would turn a variable's points against its own evidence. A weak normal prior
    keeps them finite under separation, and has variables that say the same share their points.
    """
    from scipy.optimize import minimize

    prior, start = np.full(x.shape[1], _PRIOR_PRECISION), np.zeros(x.shape[1])
    prior[0], start[0] = 0.0, deviance.intercept()
    unit = (deviance.at(x @ start).information(x).diagonal() + prior) ** -0.5  # about a standard error

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        tangent = deviance.at(x @ (params := scaled * unit))
        return (tangent.deviance + prior @ params**2) / 2, (prior * params - tangent.score @ x) * unit

    bounds = [(0.0 if precision else None, None) for precision in prior]
    found = minimize(objective, start / unit, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12)
    if np.abs(np.where((found.x == 0) & (prior > 0), found.jac.clip(max=0), found.jac)).max() > 0.1:
        raise FitError("The scorecard's regression did not converge. Raise min_share, or leave out a variable.")
    params = found.x * unit
    return params, np.linalg.inv(deviance.at(x @ params).information(x) + np.diag(prior))


def _design_column(coding: Coding, source: str) -> int:
    """A design column that is made from the expression, by which its term is traced to the source columns."""
    own = [k for k, term in enumerate(coding.terms) if any(coding.parts[part].source == source for part in term.parts)]
    return min(own, key=lambda k: len(coding.terms[k].parts), default=-1)


def _events(fitter: Fitter, card: Scorecard, turning: list[str]) -> Iterator[Event]:
    problem = fitter.problem
    if products := [":".join(factor.label for factor in term) for term in problem.formula.terms if len(term) > 1]:
        yield Event("scorecard", f"A scorecard adds up each variable's own points, so it omits {listing(products)}.")
    for name in turning:
        message = (
            f"The risk both falls and rises with {name!r}, but its points run one way, so they misstate the risk of "
            f"some of its values. To let them follow it, set `monotone: {{{name}: none}}`."
        )
        yield Event("scorecard", message, name)
    for each in card.characteristics:
        if not each.points.any():
            why = "adds nothing to the other variables" if each.woe.any() else "does not separate the outcomes"
            yield Event("scorecard", f"{each.name!r} {why}, so the scorecard gives it no points.", each.name)
    for name in problem.formula.predictors:
        if (declared := problem.study.column(name)).missing_codes and not declared.reasons:
            message = (
                f"The missing_codes of {name!r} have no reasons, so they share the scorecard's bin of blanks. For a "
                f"bin of its own, give a code one: `missing_codes: {{{next(iter(declared.missing_codes))}: refused}}`."
            )
            yield Event("scorecard", message, name)


def _log_odds(estimate: Estimate, design: np.ndarray, rows: NewRows) -> np.ndarray:
    card = Scorecard.of(estimate.nuisance, rows.coding)
    return card.log_odds(card.total(rows))


SCORECARD = Fit(
    "Points for each bin of each variable, from a logistic regression on weights of evidence.",
    _learn,
    ScorecardOptions,
    combine=shared,
    contributions=lambda estimate, _, rows: Scorecard.of(estimate.nuisance, rows.coding).contributions(rows),
    sql=lambda estimate, row: Scorecard.of(estimate.nuisance, row.coding).log_odds_sql(row),
    predictor=_log_odds,
)
