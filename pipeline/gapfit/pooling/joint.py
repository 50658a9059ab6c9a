"""Tests that several terms are all zero, from one fit or from the fits to m completed tables."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from gapfit.core.linalg import ALIAS_TOLERANCE, ordered_cholesky
from gapfit.errors import DataError, FitError
from gapfit.pooling.rubin import complete_df, finite_numbers, moments, pool, require_several, stack_fits


@dataclass(frozen=True)
class JointTest:
    """An F test on `df1` and `df2` degrees of freedom; with `df2` infinite, `df1 * statistic` is chi-squared.

    `riv` is the terms' average relative increase in variance due to the holes.
    """

    method: str
    statistic: float
    df1: int
    df2: float
    p_value: float
    riv: float


def wald(estimate: Any, covariance: Any, df: float = math.inf) -> JointTest:
    """The ordinary Wald test of one fit's k estimates, given their (k, k) covariance."""
    whitened = _whitener(np.atleast_2d(covariance)) @ np.atleast_1d(estimate)
    return _f_test("Wald", whitened @ whitened / len(whitened), len(whitened), complete_df(df), 0.0)


def d1(estimates: Any, covariances: Any, df_complete: float = math.inf) -> JointTest:
    """The pooled Wald test (Li, Raghunathan and Rubin 1991), from shapes (m, k) and (m, k, k).

    With r = (1 + 1/m) tr(B W⁻¹) / k, the statistic is Q.T W⁻¹ Q / (k (1 + r)). One term gets the test that
    `pool` gives it, and identical fits get the ordinary test.
    """
    q, u, _ = stack_fits(estimates, covariances)
    (m, k), nu = q.shape, complete_df(df_complete)
    mean, within, between = moments(q, u)
    whitener = _whitener(within)
    riv = (1 + 1 / m) * np.trace(whitener @ between @ whitener.T) / k
    if riv == 0:
        df = nu
    elif k == 1:
        df = pool(q, u, nu).df[0]
    else:
        df = _small_sample_df(riv, k, m, nu)
    return _f_test("D1", ((whitener @ mean) ** 2).sum() / (k * (1 + riv)), k, df, riv)


def d2(statistics: Any, k: int) -> JointTest:
    """Pool m chi-squared statistics on k degrees of freedom (Li, Meng, Raghunathan and Rubin 1991).

    With r = (1 + 1/m) var(√d), the statistic is (mean(d) / k − r (m + 1) / (m − 1)) / (1 + r).
    """
    d = np.maximum(_statistics(statistics, k), 0)
    m, roots = len(d), np.sqrt(d)
    riv = (1 + 1 / m) * (roots - roots[0]).var(ddof=1)
    df = k ** (-3 / m) * (m - 1) * (1 + 1 / riv) ** 2 if riv > 0 else math.inf
    return _f_test("D2", (d.mean() / k - riv * (m + 1) / (m - 1)) / (1 + riv), k, df, riv)


def d3(own: Any, at_pooled: Any, k: int) -> JointTest:
    """The pooled likelihood-ratio test of k terms (Meng and Rubin 1992).

    `own` holds each table's likelihood-ratio statistic at its own estimates, and `at_pooled` the same at the
    average of the full fits and that of the null fits. With r = (m + 1) (mean(own) − mean(at_pooled)) /
    (k (m − 1)), the statistic is mean(at_pooled) / (k (1 + r)). Chance can make either negative; it is then zero.
    """
    own, at_pooled = _statistics(own, k), _statistics(at_pooled, k)
    if (m := len(own)) != len(at_pooled):
        raise DataError(f"D3 needs both statistics for each table, but there are {m} and {len(at_pooled)}.")
    riv = max((m + 1) / (k * (m - 1)) * (own - at_pooled).mean(), 0.0)
    return _f_test("D3", at_pooled.mean() / (k * (1 + riv)), k, _large_sample_df(riv, k, m), riv)


def _large_sample_df(riv: float, k: int, m: int) -> float:
    if riv < 1e-100:
        return math.inf
    t = k * (m - 1)
    return 4 + (t - 4) * (1 + (1 - 2 / t) / riv) ** 2 if t > 4 else t * (1 + 1 / k) * (1 + 1 / riv) ** 2 / 2


def _small_sample_df(riv: float, k: int, m: int, nu: float) -> float:
    """Reiter's (2007) degrees of freedom where they exist, else Barnard and Rubin's rule at the average riv.

    Reiter matches an F distribution's variance, which needs k (m − 1) > 4 and more than 4 degrees of freedom
    left in the observed data. Outside that his formula gives any number at all, negative ones included.
    """
    t, large = k * (m - 1), _large_sample_df(riv, k, m)
    if math.isinf(nu):
        return large
    adjusted = nu * (nu + 1) / (nu + 3)
    a = riv * t / (t - 2) if t > 4 else math.inf
    two, four = adjusted - 2 * (1 + a), adjusted - 4 * (1 + a)
    if four <= 0:
        return 1 / (1 / large + (1 + riv) / adjusted)
    series = (
        two / ((1 + a) ** 2 * four)
        + (8 * two / four**2 + 4 / four) / (1 + a)
        + 4 / (four * two)
        + 16 * two / four**3
        + 8 / four**2
    )
    return 4 + 1 / (1 / four + a**2 * series / (t - 4))


def _whitener(covariance: np.ndarray) -> np.ndarray:
    """The matrix that turns estimates with this covariance into independent ones of variance 1."""
    factor, kept = ordered_cholesky(np.array(covariance, float), ALIAS_TOLERANCE / 100)
    if len(kept) < len(covariance) or not len(kept):
        raise FitError(
            f"The {len(covariance)} terms cannot be tested together: their covariance has rank {len(kept)}. "
            "Test fewer terms; with clustered errors, fewer than there are clusters."
        )
    spread = np.sqrt(covariance.diagonal())
    return np.linalg.inv(factor / spread[:, None]) / spread


def _statistics(given: Any, k: int) -> np.ndarray:
    statistics = finite_numbers(given, "statistics").ravel()
    require_several(len(statistics))
    if k < 1:
        raise DataError(f"A joint test needs at least one term, but k is {k}.")
    return statistics


def _f_test(method: str, statistic: float, k: int, df: float, riv: float) -> JointTest:
    statistic = max(float(statistic), 0.0)
    p_value = chdtrc(k, k * statistic) if df > 1e12 else fdtrc(k, df, statistic)
    return JointTest(method, statistic, k, float(df), float(p_value), float(riv))
