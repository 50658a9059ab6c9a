"""Linear regression and principal components from maximum-likelihood moments, for `em` and `fiml`."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from gapfit.core.linalg import ALIAS_TOLERANCE, cholesky_solve, ordered_cholesky
from gapfit.core.records import Event
from gapfit.design import Coding, learn_coding
from gapfit.design.model_frame import Problem, study_formula
from gapfit.errors import FitError, listing
from gapfit.expressions import not_applicable, unknown
from gapfit.imputation.joint_normal.normal_tables import has_levels, indicators, rule_is_open
from gapfit.models import family_for
from gapfit.models.base import Estimate, information_criteria
from gapfit.models.pca import PrincipalComponents
from gapfit.normal.estimation import Solution, maximise_without_twins
from gapfit.normal.information import sampling_covariance
from gapfit.study import Study

_UNIDENTIFIED = (
    "The observed values do not determine {}: some columns or levels are never observed together. "
    "Merge rare levels, or remove one of those columns."
)


def linear_model_obstacle(study: Study) -> str | None:
    """Why a study is not a plain linear regression with normal errors, if it is not."""
    if (family := family_for(study)).from_normal_moments != "regression":
        return f"its likelihood is that of a linear regression, not of {family.title}"
    if study_formula(study).offsets:
        return "its likelihood has no offset(), which you can instead subtract from the outcome, as in y - z ~ x"
    if study.weights or study.cluster or study.errors == "robust":
        asked = "weights" if study.weights else "clusters" if study.cluster else "robust errors"
        return f"its likelihood takes rows as independent and equally precise, which rules out {asked}"
    return None


def study_obstacle(study: Study) -> str | None:
    """Why a study's model is not a function of normal moments, if it is not."""
    no_intercept = None if study_formula(study).intercept else "a regression on moments needs an intercept"
    return linear_model_obstacle(study) or no_intercept


def data_obstacle(problem: Problem) -> str | None:
    """Why one normal model cannot hold these columns, if it cannot."""
    for name in problem.incomplete:
        if name != problem.outcome and not_applicable(problem.table, name).any():
            return f"{name!r} has both holes and rows where it does not apply, which one normal model would confuse"
    return None


@dataclass(frozen=True)
class _NormalFit:
    """A fit to the design's columns less the intercept, then the outcome, then the auxiliary columns.

    `kept` holds the positions among these of the solution's input columns, and `n_rows` counts those with a value.
    """

    coding: Coding
    solution: Solution
    kept: np.ndarray
    n_rows: int
    events: tuple[Event, ...]


def _fit(problem: Problem) -> _NormalFit:
    table, outcome, events = problem.table, problem.outcome, []
    if outcome and (blank := not_applicable(table, outcome)).any():
        message = f"The outcome does not apply in {blank.sum():,} of {table.n_rows:,} rows, which are left out."
        events.append(Event("rows_dropped", message))
        problem = problem.with_table(table := table.take(~blank))
    coding = learn_coding(problem.formula, table, intercept=problem.family.has_intercept)
    columns, approximated = _design_columns(problem, coding)
    tiers = [0] * len(columns)
    if outcome:
        columns.append(table[outcome])
        tiers.append(1)
    empty = np.count_nonzero(np.logical_and.reduce([np.isnan(column) for column in columns]))
    for name in (name for name in problem.modelled if name not in (outcome, *problem.formula.predictors)):
        blank = not_applicable(table, name)
        values = np.where(blank, np.nanmax(table[name]), table[name]) if blank.any() else table[name]
        columns.extend(indicators(values)[1] if has_levels(problem, name) else [values])
        columns.extend([blank] if blank.any() else [])
    solution, _, kept = maximise_without_twins(columns, np.r_[tiers, [2] * (len(columns) - len(tiers))])
    if solution.ridge or solution.is_singular or not solution.converged:
        raise FitError(
            f"The likelihood of {len(columns):,} columns and levels has no clear maximum on these {table.n_rows:,} "
            "rows: too few are observed together. Use fewer columns, merge rare levels, or use chained."
        )
    if approximated:
        message = (
            f"{listing(approximated)} have holes and are levels, products or powers, but are modelled as normal "
            "columns. That is consistent under MCAR and approximate under MAR; chained makes no such approximation."
        )
        events.append(Event("normal_approximation", message))
    if outcome and (count := np.count_nonzero(~problem.has_outcome) - empty):
        events.append(
            Event("rows_kept", f"{count:,} rows have no outcome, and inform the fit through their other values.")
        )
    if empty:
        events.append(
            Event("rows_dropped", f"{empty:,} of {table.n_rows:,} rows are blank in every term of the model.")
        )
    return _NormalFit(coding, solution, kept, int(table.n_rows - empty), tuple(events))


def _design_columns(problem: Problem, coding: Coding) -> tuple[list[np.ndarray], list[str]]:
    """The design less its intercept, with its holes put back, and the terms for which normality cannot hold."""
    table, columns, approximated = problem.table, [], []
    holes = {name: np.flatnonzero(unknown(table, name)) for name in problem.incomplete}
    uses = Counter(name for term in coding.terms for name in coding.variables(term))
    for term, column in zip(coding.terms, coding.matrix(table).T, strict=True):
        if term.parts:
            columns.append(column)
        for part in (coding.parts[index] for index in term.parts):
            for name in holes.keys() & part.variables:
                column[rule_is_open(table, name) if part.blanks else holes[name]] = np.nan
                if part.level is not None or len(term.parts) > 1 or (uses[name] > 1 and term.name != name):
                    approximated.append(term.group)
    return columns, list(dict.fromkeys(approximated))


def regression(problem: Problem) -> tuple[Estimate, Coding]:
    """The slopes inverse(Sxx) Sxy of the moments S, with errors from the observed information.

    Since the model for all columns is saturated, these are also the estimates of a regression whose predictors
    and auxiliary columns may covary freely (Graham, 2003). A slope changes by inverse(Sxx) dS r, where r holds
    the weights of the residual.
    """
    fit = _fit(problem)
    names, data = fit.coding.names, fit.solution.likelihood.patterns
    mean, moments = fit.solution.standard_moments()
    y = int(np.searchsorted(fit.kept, len(names) - 1))
    factor, x = ordered_cholesky(moments[: y + 1, : y + 1], ALIAS_TOLERANCE)
    if len(names) - 1 not in fit.kept[x]:
        raise FitError(
            f"The outcome {problem.outcome!r} is constant or an exact function of the predictors, so its "
            "likelihood has no maximum. Remove any term that gives the outcome away."
        )
    x, variance = x[:-1], factor[-1, -1] ** 2
    inverse = cholesky_solve(factor[:-1, :-1], np.eye(len(x)))
    slopes = inverse @ moments[x, y]

    left, residual = np.zeros((len(x) + 1, len(mean) + 1)), np.zeros(len(mean) + 1)
    left[0, 0], left[1:, x + 1] = 1, inverse
    residual[y + 1], residual[x + 1] = 1, -slopes
    # From the mean residual and the standard slopes, to the intercept and slopes in the columns' own units.
    centre, units = data.centre + data.scale * mean, np.zeros((len(names), len(x) + 1))
    units[fit.kept[x] + 1, 1:] = np.diag(1 / data.scale[x])
    units[0] = np.r_[1, -centre[x] / data.scale[x]]
    norms = np.linalg.norm(units, axis=1, keepdims=True) + ~units.any(axis=1, keepdims=True)
    covariance, unidentified = sampling_covariance(fit.solution, left, np.tile(residual, (len(left), 1)), units / norms)
    params = data.scale[y] * units[:, 1:] @ slopes
    params[0] += centre[y]

    aliased = {
        name: f"{name!r} is constant or a linear combination of other terms, so it has no estimate."
        for name, row in zip(names, units, strict=True)
        if not row.any()
    }
    lost, lost_events = _lost(names, unidentified)
    dispersion = variance * data.scale[y] ** 2
    loglik, size = fit.solution.loglik(), len(mean)  # the likelihood is that of all the columns
    estimate = Estimate(
        terms=names,
        design_column=tuple(range(len(names))),
        params=params,
        covariance=covariance * np.outer(norms * data.scale[y], norms * data.scale[y]),
        n_rows=fit.n_rows,
        df_residual=max(float(problem.has_outcome.sum()) - len(left), 1.0),
        undetermined=lost | aliased,
        nuisance={"dispersion": np.array(dispersion), "ml_dispersion": np.array(dispersion)},
        statistics={
            "r_squared": float(1 - variance / moments[y, y]),
            "loglik": loglik,
            **information_criteria(loglik, size * (size + 3) / 2, fit.n_rows),
            "dispersion": float(dispersion),
        },
        events=(*fit.events, *(Event("aliased", reason) for reason in aliased.values()), *lost_events),
    )
    return estimate, fit.coding


def components(problem: Problem) -> tuple[Estimate, Coding]:
    """The principal components of the moments, with errors from the observed information."""
    fit, family = _fit(problem), problem.family
    assert isinstance(family, PrincipalComponents)
    names, summary, scale = fit.coding.names, fit.solution.summary(), fit.solution.likelihood.patterns.scale
    if twins := [name for j, name in enumerate(names) if j not in fit.kept]:
        raise FitError(
            f"Other columns determine {listing(twins)} exactly, so the likelihood has no maximum. Remove it."
        )
    p = len(names)
    estimate, *sides, combination = family.from_moments(summary.mean[:p], summary.covariance[:p, :p], fit.n_rows, names)
    left, right = (np.pad(side * scale[:p], ((0, 0), (1, len(scale) - p))) for side in sides)
    covariance, unidentified = sampling_covariance(fit.solution, left, right, combination)
    np.fill_diagonal(covariance, covariance.diagonal().clip(0))
    lost, lost_events = _lost(estimate.terms, unidentified)
    estimate = replace(
        estimate,
        covariance=covariance,
        undetermined=lost | estimate.undetermined,
        statistics={**estimate.statistics, "loglik": summary.loglik},
        events=(*fit.events, *estimate.events, *lost_events),
    )
    return estimate, fit.coding


def _lost(terms: tuple[str, ...], unidentified: np.ndarray) -> tuple[dict[str, str], list[Event]]:
    lost = [terms[j] for j in np.flatnonzero(unidentified)]
    reason = _UNIDENTIFIED.format(listing(lost))
    return dict.fromkeys(lost, reason), [Event("unidentified", reason)] if lost else []
