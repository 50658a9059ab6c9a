"""Estimates at infinity are named, and finite ones are not, however extreme."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import logit

from gapfit.errors import FitError
from gapfit.models import Response
from models.samples import LEVELS, assert_same_terms, design, family, outcome, sample

SEPARABLE = [
    *(("binomial", link) for link in family("binomial").links),
    *((name, None) for name in ("poisson", "negative_binomial", "tweedie", "ordinal", "cox", "weibull")),
    ("ordinal", "probit"),
]


def with_a_quiet_group(name, n=600):
    """Rows of which a tenth have no events, no claims, or the lowest level."""
    x, _, response = sample(name, n)
    quiet = np.arange(n) % 10 == 0
    field = "y" if response.event is None else "event"
    return x[:, -2], quiet, replace(response, **{field: getattr(response, field) * ~quiet})


@pytest.mark.parametrize(("name", "link"), SEPARABLE)
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_diverging_term_is_named_and_the_rest_reach_their_limits(name, link, unit):
    a, quiet, response = with_a_quiet_group(name)
    model, (x, names) = family(name, link=link), design(name, a=a, quiet=quiet * unit)
    estimate = model.fit(x, names, response)
    assert list(estimate.undetermined) == ["quiet"]
    assert "no maximum in 'quiet'" in estimate.undetermined["quiet"]
    limit = model.fit(*design(name, a=a[~quiet]), response.take(~quiet))
    # Pearson's dispersion is divided by the rows, of which the limit has fewer.
    spread = estimate.statistics.get("dispersion", 1) / limit.statistics.get("dispersion", 1)
    assert_same_terms(estimate, replace(limit, covariance=limit.covariance * spread), limit.terms)
    assert np.isfinite(model.predict(x, estimate)).all() and np.isfinite(estimate.covariance).all()
    for start in (estimate, model.fit(x[::-1], names, response)):
        assert np.allclose(model.fit(x, names, response, start).params, estimate.params, rtol=1e-3)


@pytest.mark.parametrize(("name", "link"), SEPARABLE)
@pytest.mark.parametrize("n", [600, 30_000])
def test_a_quiet_reference_level_takes_the_other_levels_with_it(name, link, n):
    a, quiet, response = with_a_quiet_group(name, n)
    odd = np.arange(n) % 2 == 1
    estimate = family(name, link=link).fit(*design(name, a=a, odd=odd, even=~odd & ~quiet), response)
    assert set(estimate.terms) - set(estimate.undetermined) - {"Log(scale)"} == {"a"}


def test_a_level_that_one_outcome_never_has_diverges_in_that_equation_only():
    a, quiet, _ = with_a_quiet_group("multinomial")
    y = sample("multinomial", 600)[2].y
    response = Response(np.where(quiet & (y == 2), 1, y), LEVELS)
    estimate = family("multinomial").fit(*design("multinomial", a=a, quiet=quiet), response)
    assert list(estimate.undetermined) == ["High: quiet"]


def test_a_group_that_always_fails_first_makes_the_cox_likelihood_monotone():
    a, first, _ = with_a_quiet_group("cox")
    time = np.random.default_rng(0).uniform(size=600) + ~first
    assert list(family("cox").fit(*design("cox", a=a, first=first), Response(time)).undetermined) == ["first"]


@pytest.mark.parametrize(("name", "cuts"), [("binomial", [0]), ("ordinal", [0, 1]), ("multinomial", [0, 1])])
@pytest.mark.parametrize("n", [20, 5000])
def test_complete_separation_is_an_error(name, cuts, n):
    a, b = np.random.default_rng(0).normal(size=(2, n))
    with pytest.raises(FitError, match=r"Complete separation.*a'"):
        family(name).fit(*design(name, a=a, b=b), Response(np.digitize(a + b, cuts), LEVELS))


def test_rare_events_and_a_huge_odds_ratio_are_finite():
    group = np.arange(200_000) < 1000
    y = group * 1.0
    y[[0, -1]] = 0, 1
    estimate = family("binomial").fit(*design("binomial", group=group), Response(y))
    assert not estimate.undetermined
    np.testing.assert_allclose(estimate.params, [logit(1 / 199_000), logit(0.999) - logit(1 / 199_000)])


def test_one_overlapping_pair_is_enough():
    a = np.linspace(-1, 1, 5000)
    y = 1.0 * (a > 0)
    y[[2499, 2500]] = 1, 0
    estimate = family("binomial").fit(*design("binomial", a=a), Response(y))
    assert not estimate.undetermined and estimate.params[1] > 1000


@pytest.mark.parametrize("outlier", [1e4, 1e9])
def test_a_perfectly_predicted_outlier_is_not_separation(outlier):
    x, names, response = sample("binomial")
    x[0, 1], response.y[0] = outlier, 1
    estimate = family("binomial").fit(x, names, response)
    assert not estimate.undetermined
    assert_same_terms(estimate, family("binomial").fit(x[1:], names, response.take(np.arange(1, 400))), names)


@pytest.mark.parametrize("name", ["binomial", "ordinal", "multinomial"])
def test_a_row_that_is_all_but_impossible_still_gives_a_maximum(name):
    rng, model = np.random.default_rng(0), family(name)
    a = rng.normal(size=30_000)
    response = outcome(name, 2 * a, rng)
    a[0], response.y[0] = 999, 0
    x, names = design(name, a=a)
    estimate = model.fit(x, names, response)
    assert not estimate.undetermined
    assert model.row_loglik(x, response, estimate)[0] < -800
    for factor in (0.999, 1.001):
        assert (
            model.loglik(x, response, replace(estimate, params=estimate.params * factor))
            < estimate.statistics["loglik"]
        )


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(10, 40), st.sampled_from(["logit", "probit", "cloglog"]))
def test_verdicts_agree_with_linear_programming(seed, n, link):
    rng = np.random.default_rng(seed)
    x, names = design("binomial", a=rng.normal(size=n), b=rng.random(n) < 0.25, c=rng.integers(0, 3, n))
    response = outcome("binomial", x @ [-0.5, 1, 1.5, 0], rng)
    if np.linalg.matrix_rank(x) < 4 or np.ptp(response.y) == 0:
        return
    # A term diverges if it moves along some direction that makes no row less likely.
    signed = x * (1 - 2 * response.y)[:, None]
    reach = [-linprog(c, signed, np.zeros(n), bounds=(-1, 1)).fun for c in np.vstack([np.eye(4), -np.eye(4)])]
    expected = {name for name, up, down in zip(names, reach, reach[4:], strict=False) if max(up, down) > 1e-7}
    try:
        found = set(family("binomial", link=link).fit(x, names, response).undetermined)
    except FitError as error:
        assert "Complete separation" in str(error)
        assert linprog(np.zeros(4), signed, -np.ones(n), bounds=(None, None)).success
    else:
        assert found == expected
