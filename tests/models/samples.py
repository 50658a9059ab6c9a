"""Simulated rows for each family."""

import numpy as np

from gapfit.models import FAMILIES, Response, family_for
from gapfit.study import ModelSettings

REGRESSIONS = [name for name in FAMILIES if name != "pca"]
LEVELS = ("Low", "Medium", "High")


def family(name, **options):
    return family_for(ModelSettings(family=name, **options))


def outcome(name, eta, rng):
    n, mu = len(eta), np.exp(eta)
    if name in ("cox", "weibull"):
        time, limit = rng.exponential(1 / mu) ** 0.7, rng.exponential(2, n)
        return Response(np.ceil(np.minimum(time, limit) * 20), event=1.0 * (time < limit))
    if name in ("ordinal", "multinomial"):
        return Response(np.digitize(eta + rng.logistic(size=n), [-0.5, 1]), LEVELS)
    draws = {
        "binomial": lambda: eta > rng.logistic(size=n),
        "poisson": lambda: rng.poisson(mu),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, mu / 2)),
        "gamma": lambda: rng.gamma(2, mu),
        "tweedie": lambda: rng.gamma(rng.poisson(mu), 2),
    }
    return Response(draws.get(name, lambda: eta + rng.normal(size=n))().astype(float))


def design(name, **columns):
    """The matrix and its names, with an intercept if the family has one."""
    if family(name).has_intercept:
        columns = {"Intercept": np.ones(len(next(iter(columns.values())))), **columns}
    x = np.asfortranarray(np.column_stack(list(columns.values())), float)
    return x, list(columns)


def sample(name, n=400, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=n), rng.integers(0, 2, n)
    return *design(name, a=a, b=b), outcome(name, 0.3 + 0.5 * a - 0.4 * b, rng)


def errors(estimate):
    return np.sqrt(estimate.covariance.diagonal())


def assert_same_terms(estimate, other, terms, tolerance=1e-5):
    """Those terms have the same estimates, to a share of a standard error, and the same errors."""
    here, there = ([fit.terms.index(term) for term in terms] for fit in (estimate, other))
    assert np.abs((estimate.params[here] - other.params[there]) / errors(other)[there]).max() < tolerance
    np.testing.assert_allclose(errors(estimate)[here], errors(other)[there], rtol=tolerance)
