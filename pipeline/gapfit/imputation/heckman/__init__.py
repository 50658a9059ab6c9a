"""`heckman`: a linear regression whose outcome is missing not at random, by a probit model of being observed."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator
from scipy.linalg import block_diag, lapack

from gapfit.core.linalg import ordered_cholesky
from gapfit.core.records import Event
from gapfit.design import Coding, learn_coding
from gapfit.design.formula import Formula, has_dot, parse_formula
from gapfit.design.model_frame import Problem, study_formula
from gapfit.errors import FitError, StudyError
from gapfit.expressions import not_applicable, unknown
from gapfit.imputation.base import Imputed, Method, Options
from gapfit.imputation.heckman.selection import Selection, SelectionData, maxima, probit, two_step
from gapfit.imputation.joint_normal.moments import linear_model_obstacle
from gapfit.models.base import Estimate, Response, information_criteria
from gapfit.models.columns import Columns
from gapfit.models.regression import require_spare_rows, require_variation
from gapfit.study import Study
from gapfit.table import Table

_HIGHER = 1e-4  # in log-likelihood; closer than this, two runs found the same maximum


class HeckmanOptions(Options):
    """`selection` is a formula's right-hand side: by default, the model's own terms and the auxiliary columns."""

    selection: str | None = None
    estimator: Literal["two_step", "ml"] = "two_step"
    maximum: Literal["nearest", "highest"] = "nearest"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.selection is not None and ("~" in self.selection or has_dot(self.selection)):
            raise ValueError("selection names the terms that predict being observed, such as 'age + kids'.")
        if self.maximum == "highest" and self.estimator != "ml":
            raise ValueError("maximum: highest needs estimator: ml.")
        return self

    def extra_columns(self) -> tuple[str, ...]:
        return () if self.selection is None else parse_formula(f"~ {self.selection}").predictors

    def check(self, study: Study) -> None:
        if why := linear_model_obstacle(study):
            raise StudyError(
                f"heckman cannot be used, since {why}. To doubt MAR in this model, use chained with delta."
            )
        outcome = study_formula(study).outcome
        if outcome and outcome.expression.column in self.extra_columns():
            raise StudyError(f"The outcome {outcome.label!r} cannot predict its own selection. Remove it from there.")


class _Equation:
    """One equation's design as orthogonal `columns` of unit mean square, and the way back to its terms."""

    def __init__(self, formula: Formula, table: Table, prefix: str = "") -> None:
        self.coding = learn_coding(formula, table)
        self.names = [prefix + name for name in self.coding.names]
        columns = Columns(self.coding.matrix(table), self.coding.names)
        require_spare_rows(columns)
        if not columns.size:
            raise FitError("Each of heckman's equations needs a term that varies, or an intercept.")
        whiten = lapack.dtrtri(columns.factor, lower=True)[0].T * np.sqrt(table.n_rows)
        self.columns, self.to_terms = columns.times(whiten), columns.to_design() @ whiten
        self.aliased = {self.names[j]: prefix + why for j, why in columns.aliased.items()}


def _selection_formula(problem: Problem, options: HeckmanOptions) -> Formula:
    if options.selection is None:
        added = parse_formula("~ .", problem.study.auxiliary).terms
        return Formula(None, tuple(dict.fromkeys((*problem.formula.terms, *added))))
    formula = parse_formula(f"~ {options.selection}")
    for factor in formula.factors:
        if factor.as_levels and problem.table.columns[factor.label].is_numeric:
            raise StudyError(f"To use {factor.label!r} as levels in selection, declare its type as categorical.")
    return formula


def _usable_rows(problem: Problem, selection: Formula, events: list[Event]) -> np.ndarray:
    """Rows with every predictor, save one that is recorded only along with the outcome, such as years in the job."""
    assert problem.outcome is not None
    table, seen = problem.table, problem.has_outcome
    blank, holed = not_applicable(table, problem.outcome), np.zeros(table.n_rows, bool)
    for name in (*selection.predictors, *problem.formula.predictors):
        holes = unknown(table, name)
        holed |= holes & seen if name not in selection.predictors and holes[~seen].all() else holes
    for rows, what in ((blank, "an outcome that does not apply"), (holed & ~blank, "a hole in a predictor")):
        if count := np.count_nonzero(rows):
            message = f"{count:,} of {table.n_rows:,} rows have {what} and are left out of the fit."
            events.append(Event("rows_dropped", message))
    usable = ~(blank | holed)
    if seen[usable].all() or not seen[usable].any():
        raise FitError(
            f"heckman needs rows with and without the outcome, but {problem.outcome!r} is observed in "
            f"{seen[usable].sum():,} of the {usable.sum():,} rows that have every predictor. Use another method."
        )
    return usable


def _estimate(problem: Problem, options: HeckmanOptions, imputed: Imputed) -> tuple[Estimate, Coding]:
    assert problem.outcome is not None
    formula, events = _selection_formula(problem, options), list[Event]()
    table = problem.table.take(_usable_rows(problem, formula, events))
    seen = ~np.isnan(table[problem.outcome])
    y = table[problem.outcome][seen]
    require_variation(Response(y))
    first, second = _Equation(formula, table, "selection: "), _Equation(problem.formula, table.take(seen))
    shift, unit = y.mean() * problem.formula.intercept, y.std()
    sample = SelectionData(first.columns[seen], first.columns[~seen], second.columns, (y - shift) / unit)
    events += [*first.coding.events, *_exclusion(formula, problem.formula, sample)]

    optimum = probit(sample)
    if optimum.diverging.size:
        raise FitError(
            "Some term of `selection` tells for certain whether the outcome is observed (such as a level in which it "
            "always or never is), so the probit has no maximum. Merge rare levels, or remove that term."
        )
    fit, extra, offset = two_step(sample, optimum), {"Inverse Mills ratio": unit}, -len(y) * np.log(unit)
    if options.estimator == "ml":
        fit, extra = _choose(maxima(sample, fit), options, offset, events), {"sigma": unit, "rho": 1.0}
    elif abs(fit.rho) > 1:
        message = f"The two steps imply rho = {fit.rho:.2f}, which is impossible: doubt the model. Errors take it as 1."
        events.append(Event("rho_out_of_range", message))

    terms = (*first.names, *second.names, *extra)
    if len(set(terms)) < len(terms):
        raise FitError(f"Two terms would both be called {max(terms, key=terms.count)!r}. Rename that column.")
    to_terms = block_diag(first.to_terms, second.to_terms * unit, np.diag(list(extra.values())))
    params = to_terms @ fit.params
    params[len(first.names)] += shift
    g, b = np.split(fit.params[: -len(extra)], [sample.seen.shape[1]])
    aliased, dispersion = first.aliased | second.aliased, np.array((fit.sigma * unit) ** 2)
    estimate = Estimate(
        terms=terms,
        design_column=(*[-1] * len(first.names), *range(len(second.names)), *[-1] * len(extra)),
        params=params,
        covariance=to_terms @ fit.covariance @ to_terms.T,
        n_rows=table.n_rows,
        df_residual=float(max(table.n_rows - len(fit.params), 1)),
        undetermined=aliased,
        nuisance={"dispersion": dispersion, "ml_dispersion": dispersion},
        statistics={
            "r_squared": sample.r_squared(g, b, fit.rho * fit.sigma),
            "loglik": float(fit.loglik + offset),
            **information_criteria(fit.loglik + offset, len(fit.params), table.n_rows),
            "sigma": float(fit.sigma * unit),
            "rho": float(fit.rho),
            "n_selected": float(len(y)),
        },
        events=(*events, *(Event("aliased", why) for why in aliased.values())),
    )
    return estimate, second.coding


def _exclusion(selection: Formula, outcome: Formula, sample: SelectionData) -> list[Event]:
    """Warn unless selection has a column of its own, which the outcome's terms do not already span."""
    across = sample.x.T @ sample.seen
    gram = np.block([[sample.x.T @ sample.x, across], [across.T, sample.seen.T @ sample.seen]])
    if set(selection.predictors) - set(outcome.predictors) and len(ordered_cholesky(gram, 1e-9)[1]) > len(across):
        return []
    message = (
        "There is no exclusion restriction, so the correction rests on normality alone and is fragile. "
        "Add a column to `selection` that affects being observed but not the outcome."
    )
    return [Event("no_exclusion", message)]


def _choose(found: list[Selection | None], options: HeckmanOptions, offset: float, events: list[Event]) -> Selection:
    """The maximum that was asked for. `offset` takes a log-likelihood to the outcome's own units."""
    nearest, highest = found[0], max(filter(None, found), key=lambda fit: fit.loglik, default=None)
    if nearest and highest and highest.loglik < nearest.loglik + _HIGHER:
        return nearest
    chosen = nearest if options.maximum == "nearest" else highest
    if chosen is None or highest is None:
        other = " Other starts do find one: take it with maximum: highest." if highest else ""
        raise FitError(
            "From the two-step start the likelihood climbs to rho = 1 or -1, and has no maximum. "
            f"Use estimator: two_step, or find a stronger column for `selection`.{other}"
        )

    def described(fit: Selection | None) -> str:
        return f"log-likelihood {fit.loglik + offset:.2f} at rho = {fit.rho:.3f}" if fit else "no maximum"

    taken = "The first is reported; for the other, set maximum: highest." if chosen is nearest else "That is reported."
    message = f"The two-step start leads to {described(nearest)}, but there is a higher maximum: {described(highest)}."
    events.append(Event("several_maxima", f"{message} {taken}"))
    return chosen


HECKMAN = Method(
    "Models why the outcome is missing, so it allows NMAR. Valid only if that model and its normal errors are right.",
    "selection",
    HeckmanOptions,
    estimate=_estimate,
)
