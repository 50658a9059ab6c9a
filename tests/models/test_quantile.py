"""Quantile regression."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import ndtri

from gapfit.models import Response
from models.samples import design, errors, family, sample


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([0.01, 0.25, 0.5, 0.9]), st.booleans(), st.integers(8, 150))
def test_the_minimum_is_the_linear_programs(seed, tau, tied, n):
    rng = np.random.default_rng(seed)
    a, b, noise = rng.standard_t(2, (3, n)).round(0 if tied else 9)
    (x, names), y, weights = design("quantile", a=a, b=b), a + noise, rng.integers(1, 4, n) * 1.0
    estimate = family("quantile", tau=tau).fit(x, names, Response(y, weights=weights))
    dual = linprog(-y, A_eq=x.T, b_eq=np.zeros(3), bounds=np.outer(weights, [tau - 1, tau]))
    assert estimate.statistics["check_loss"] == pytest.approx(-dual.fun, rel=1e-10, abs=1e-10)
    assert np.isfinite(estimate.covariance).all()


def test_the_fit_passes_through_as_many_rows_as_it_has_terms():
    x, names, response = sample("quantile", 2000)
    x[:, 2] = np.random.default_rng(1).normal(size=2000)
    estimate = family("quantile", tau=0.8).fit(x, names, response)
    assert (np.abs(response.y - x @ estimate.params) < 1e-13).sum() == 3
    assert not estimate.events


def test_a_median_between_two_rows_is_said_not_to_be_unique():
    estimate = family("quantile").fit(np.ones((4, 1)), ["Intercept"], Response(np.array([1.0, 2, 4, 9])))
    assert 2 <= estimate.params[0] <= 4
    assert [event.kind for event in estimate.events] == ["not_unique"]


@pytest.mark.parametrize("tau", [0.5, 0.9])
def test_intervals_cover_when_the_spread_grows(tau):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        a = rng.uniform(0, 2, 500)
        estimate = family("quantile", tau=tau).fit(*design("quantile", a=a), Response((1 + a) * rng.normal(size=500)))
        covered.append(abs(estimate.params[1] - ndtri(tau)) < 1.965 * errors(estimate)[1])
    assert 0.92 < np.mean(covered) < 0.98
