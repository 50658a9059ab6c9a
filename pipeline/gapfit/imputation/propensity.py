"""`propensity`: an approximate Bayesian bootstrap within groups of like propensity to be missing.

After Lavori, Dawson and Shera (1995). Columns are filled in order of their number of holes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from gapfit.core import limits
from gapfit.core.records import Array, Event
from gapfit.core.workers import SERIAL, Resumable
from gapfit.design.model_frame import Problem
from gapfit.expressions import not_applicable, unknown
from gapfit.imputation.base import Imputed, Job, Method, MultipleOptions
from gapfit.imputation.joint_normal.normal_tables import empty_fills, has_levels, indicators, model_columns
from gapfit.models.columns import row_blocks
from gapfit.models.newton import Point, maximize

GROUPS = 5
_LEAST_DONORS = 2  # one donor would give every imputation the same fill
_RIDGE = 0.1  # on standardised slopes: it keeps them finite under separation, aliasing, or more columns than rows


@dataclass(frozen=True)
class _Predictor:
    """A column's place in the design, and how its values map to it. `codes` is None for a numeric column."""

    span: slice
    codes: np.ndarray | None
    centre: np.ndarray
    scale: np.ndarray

    def effect(self, slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """What `values` add to a score, in place of the mean that stood in for them."""
        weights = slopes[self.span] / self.scale
        if self.codes is None:
            return (values - self.centre) * weights
        by_code = np.zeros(self.codes.max() + 1)
        by_code[self.codes[:-1]] = weights
        return by_code[values.astype(np.intp)] - weights @ self.centre


@dataclass(frozen=True)
class _PropensityModel:
    """One column's rows, and its logistic model: `slopes`, and the `scores` with every hole at its mean."""

    name: str
    predictor: _Predictor
    donors: np.ndarray
    holes: np.ndarray
    slopes: np.ndarray
    scores: np.ndarray


def _impute(job: Job, options: MultipleOptions) -> Imputed:
    problem, models = job.problem, _propensity_models(job.problem)
    fills, merged = empty_fills(problem, len(job.imputations)), set()
    cells = problem.table.n_rows * len(models)
    for i, drawn in enumerate(job.workers.map(_draw, (replace(job, workers=SERIAL), models), job.imputations, cells)):
        merged |= drawn.short
        for name, values in drawn.fills.items():
            fills[name][i] = values
    message = "Some propensity groups of {!r} have fewer than two observed values, and borrow from their neighbours."
    return Imputed(
        len(job.imputations),
        fills,
        choices=dict.fromkeys(fills, f"approximate Bayesian bootstrap within {GROUPS} groups by propensity"),
        events=tuple(Event("few_donors", message.format(name), name) for name in fills if name in merged),
    )


def _propensity_models(problem: Problem) -> list[_PropensityModel]:
    if not problem.incomplete:
        return []
    table, (design, predictors) = problem.table, _design(problem)
    holes = {name: np.flatnonzero(unknown(table, name)) for name in problem.incomplete}
    order, models = sorted(holes, key=lambda name: len(holes[name])), []
    for position, name in enumerate(order):
        used = np.ones(design.shape[1], bool)
        # A later column that is blank in all these holes, as after dropout, could only tell donors apart.
        for other in (other for other in order[position:] if np.isnan(table[other][holes[name]]).all()):
            used[predictors[other].span] = False
        slopes = _logistic(design, used, np.isnan(table[name]), ~not_applicable(table, name))
        donors = np.flatnonzero(~np.isnan(table[name]))
        models.append(_PropensityModel(name, predictors[name], donors, holes[name], slopes, design @ slopes))
    return models


def _design(problem: Problem) -> tuple[np.ndarray, dict[str, _Predictor]]:
    """Standardised columns with blanks at the mean, an indicator of structural ones, and a constant."""
    table, predictors = problem.table, {}
    columns: list[np.ndarray] = []
    coded = {}
    for name, values in model_columns(problem).items():
        codes, block = indicators(values) if has_levels(problem, name) else (None, values[None])
        coded[name] = slice(len(columns), len(columns) + len(block)), codes
        columns.extend(block)
    columns += [blank for name in problem.modelled if (blank := not_applicable(table, name)).any()]
    limits.require_memory(8 * table.n_rows * len(columns), "The propensity model", "Use fewer columns or levels.")
    design = np.ones((table.n_rows, len(columns) + 1), order="F")
    centre, scale = np.empty((2, len(columns)))
    for j, column in enumerate(columns):
        observed = column[~np.isnan(column)].astype(np.float64)
        centre[j], scale[j] = observed.mean(), observed.std() if np.ptp(observed) else np.inf
        design[:, j] = np.nan_to_num((column - centre[j]) / scale[j])
    for name, (span, codes) in coded.items():
        predictors[name] = _Predictor(span, codes, centre[span], scale[span])
    return design, predictors


def _logistic(design: np.ndarray, used: np.ndarray, y: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Ridge-penalised slopes of `y` in the masked `rows`, with zeros for the columns that are not `used`.

    The binomial family has no penalty, and scikit-learn's fit takes two or three times as long.
    """
    slopes = np.zeros(len(used))

    def at(params: np.ndarray) -> Point:
        slopes[used] = params
        eta = design @ slopes
        chance = expit(eta)

        def derivatives() -> tuple[np.ndarray, np.ndarray]:
            gram, root = _RIDGE * np.eye(len(used)), np.sqrt(rows * chance * (1 - chance))
            for some in row_blocks(*design.shape):
                block = design[some] * root[some, None]
                gram += block.T @ block
            return ((rows * (y - chance)) @ design)[used] - _RIDGE * params, gram[np.ix_(used, used)]

        loglik = rows @ (y * eta - np.logaddexp(0, eta)) - _RIDGE * params @ params / 2
        return Point(loglik, derivatives)

    start = np.zeros(used.sum())
    start[-1] = np.log(y[rows].mean() / (1 - y[rows].mean()))
    slopes[used] = maximize(at, len(y), start).params
    return slopes


@dataclass(frozen=True)
class _Drawn(Resumable):
    """One imputation's fills, and the columns in which some group had too few donors."""

    fills: dict[str, Array]
    short: set[str]


def _draw(shared: tuple[Job, list[_PropensityModel]], imputation: int) -> _Drawn:
    job, models = shared
    rng, short = job.stream(imputation), set()
    fills: dict[str, np.ndarray] = {}
    for position, model in enumerate(models):
        scores = model.scores.copy()
        for earlier in models[:position]:
            scores[earlier.holes] += earlier.predictor.effect(model.slopes, fills[earlier.name])
        scores = scores[np.r_[model.donors, model.holes]].round(6)  # equal rows must stay tied, whatever the units
        edges = np.quantile(scores, np.arange(1, GROUPS) / GROUPS, method="lower")
        donor_group, hole_group = np.split(sum(scores > edge for edge in edges), [len(model.donors)])
        values, drawn = job.problem.table[model.name][model.donors], np.empty(len(model.holes))
        for group in np.flatnonzero(np.bincount(hole_group)):
            for reach in range(GROUPS):
                if len(pool := values[np.abs(donor_group - group) <= reach]) >= _LEAST_DONORS:
                    break
                short.add(model.name)
            recipients = np.flatnonzero(hole_group == group)
            drawn[recipients] = rng.choice(rng.choice(pool, len(pool)), len(recipients))
        fills[model.name] = drawn
    return _Drawn(fills, short)


PROPENSITY = Method(
    "Draws fills from rows with a like chance of being missing. Right for a column's own distribution or the "
    "outcome's; it ignores correlations, so its regression slopes are biased.",
    "biased",
    MultipleOptions,
    impute=_impute,
    rows="all",
)
