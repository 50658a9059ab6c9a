"""How much each row's outcome says about its predictors.

A fit's estimates survive overdispersion, unequal variances and sampling weights, but its likelihood, taken at its
word, would pin the fills too tightly to the outcome and inflate the slopes. So each row's precision is learned from
the squared residuals instead, by a log-linear model (Carroll and Ruppert, 1988, chapter 3).
"""

from dataclasses import replace

import numpy as np

from gapfit.design.model_frame import Problem
from gapfit.models import Estimate, Family, family_for
from gapfit.study import ModelSettings

_MOST_PREDICTORS = 20
_STEPS = 8


def widened(family: Family, estimate: Estimate, y: np.ndarray, means: np.ndarray) -> tuple[Family, Estimate]:
    """A Poisson fit to overdispersed counts as a negative binomial one, theta by moments; any other as it is."""
    if not family.support.whole or "theta" in estimate.nuisance:
        return family, estimate
    excess = (np.square(y - means) - y).sum() / np.square(means).sum()
    if not excess > 1e-6:
        return family, estimate
    wider = family_for(ModelSettings(family="negative_binomial", link=family.link))
    return wider, replace(estimate, nuisance={"theta": np.array(1 / excess)})


def spread_features(problem: Problem, *, suspect: bool) -> np.ndarray:
    """What the outcome's variance may depend on, shape (n, k), the constant first.

    That is the weights and the exposure and, if its evenness is `suspect`, the size of each complete number.
    """
    table, study = problem.table, problem.study
    columns = [np.log(table.numbers(name)) for name in (study.weights, study.exposure) if name]
    complete = [table[name] for name in problem.formula.predictors if table.columns[name].is_numeric and suspect]
    complete = [values for values in complete if not np.isnan(values).any()][:_MOST_PREDICTORS]
    standard = [_standard(values) for values in columns if np.ptp(values)]
    for values in (_standard(values).clip(-3, 3) for values in complete if np.ptp(values)):
        standard += [values, np.abs(values)]
    return np.column_stack([np.ones(table.n_rows), *standard])


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def log_variance(features: np.ndarray, squares: np.ndarray, reliability: np.ndarray) -> np.ndarray:
    """The coefficients of log E(squares), by Fisher scoring. A unit prior steadies all but the constant."""
    weighted = features.T * reliability
    prior = np.r_[0.0, np.ones(features.shape[1] - 1)]
    inverse = np.linalg.inv(weighted @ features + np.diag(prior))
    coefficients = np.zeros(len(prior))
    coefficients[0] = np.log(max(np.average(squares, weights=reliability), 1e-200))
    for _ in range(_STEPS if len(prior) > 1 else 0):
        step = inverse @ (weighted @ (squares * np.exp(-features @ coefficients) - 1) - prior * coefficients)
        coefficients += step / max(np.abs(step).max(), 1.0)
    return coefficients
