"""The generalised linear models, against statsmodels' own fits."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

from gapfit.errors import FitError, StudyError
from gapfit.models import Response
from gapfit.models.glm import statsmodels_link
from models.samples import design, errors, family, sample

THEIRS = {
    "gaussian": sm.families.Gaussian,
    "binomial": sm.families.Binomial,
    "poisson": sm.families.Poisson,
    "negative_binomial": sm.families.NegativeBinomial,
    "gamma": sm.families.Gamma,
    "tweedie": sm.families.Tweedie,
}


def their_fit(name, link, x, response, estimate, **fit):
    options = {"var_power": 1.5} if name == "tweedie" else {}
    if name == "negative_binomial":
        options = {"alpha": 1 / estimate.statistics["theta"]}
    theirs = THEIRS[name](statsmodels_link(link), check_link=False, **options)
    model = sm.GLM(response.y, x, theirs, offset=response.offset, var_weights=response.weights)
    return model.fit(estimate.params * 0.95, tol=1e-12, tol_criterion="params", maxiter=500, **fit)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "link"), [(name, link) for name in THEIRS for link in family(name).links])
def test_every_link_matches_statsmodels(name, link):
    x, names, response = sample(name, 600)
    rng, model = np.random.default_rng(1), family(name, link=link)
    x[:, 1] = np.tanh(x[:, 1])
    response = replace(
        response,
        y=response.y + 3 * (name == "gaussian"),
        weights=rng.uniform(0.5, 2, len(x)),
        offset=rng.normal(0, 0.2, len(x)) if "exposure" in model.roles else None,
    )
    response = replace(response, exposure=None if response.offset is None else np.exp(response.offset))
    estimate = model.fit(x, names, response)
    if model.has_dispersion and response.offset is not None:  # a total is its rate, weighted by the exposure
        span = np.exp(response.offset)
        response = replace(response, y=response.y / span, weights=response.weights * span, offset=None)
    theirs = their_fit(name, link, x, response, estimate)
    np.testing.assert_allclose(estimate.params, theirs.params, atol=1e-7)
    np.testing.assert_allclose(errors(estimate), theirs.bse, rtol=1e-6)
    np.testing.assert_allclose(model.predict(x, estimate, response.offset), theirs.mu, rtol=1e-6)
    assert estimate.statistics["r_squared"] == pytest.approx(1 - theirs.deviance / theirs.null_deviance, rel=1e-5)
    assert estimate.statistics["deviance"] == pytest.approx(theirs.deviance)
    if name in ("binomial", "poisson", "negative_binomial") or (name, link) == ("gaussian", "identity"):
        assert estimate.statistics["loglik"] == pytest.approx(theirs.llf)


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson"])
def test_sandwiches_match_statsmodels(name):
    x, names, response = sample(name)
    n, link, groups = len(x), family(name).link, np.arange(len(x)) % 23 * 5
    robust = family(name, errors="robust").fit(x, names, response)
    theirs = their_fit(name, link, x, response, robust, cov_type="HC0")
    np.testing.assert_allclose(robust.covariance, theirs.cov_params() * n / (n - 3), rtol=1e-5)
    clustered = family(name).fit(x, names, replace(response, cluster=groups))
    theirs = their_fit(name, link, x, response, robust, cov_type="cluster", cov_kwds={"groups": groups})
    np.testing.assert_allclose(clustered.covariance, theirs.cov_params(), rtol=1e-5)


@pytest.mark.parametrize("name", ["gaussian", "gamma", "tweedie", "quantile", "weibull"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_outcome_and_the_weights_may_be_in_any_unit(name, unit):
    x, names, response = sample(name, 401)
    plain = family(name).fit(x, names, response)
    weights = None if name == "weibull" else np.full(len(x), unit)
    scaled = family(name).fit(x, names, replace(response, y=response.y * unit, weights=weights))
    factor = unit if family(name).link == "identity" else 1
    np.testing.assert_allclose(scaled.params[1:] / factor, plain.params[1:], rtol=1e-6)
    np.testing.assert_allclose(errors(scaled) / factor, errors(plain), rtol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "poisson"])
def test_a_model_without_an_intercept_matches_statsmodels(name):
    x, names, response = sample(name)
    estimate = family(name).fit(x[:, 1:], names[1:], response)
    theirs = their_fit(name, family(name).link, x[:, 1:], response, estimate)
    np.testing.assert_allclose(estimate.params, theirs.params, atol=1e-9)


def test_an_exact_line_is_fitted():
    a = np.arange(10.0)
    estimate = family("gaussian").fit(*design("gaussian", a=a), Response(2 * a + 1))
    np.testing.assert_allclose(estimate.params, [1, 2])
    assert estimate.statistics["r_squared"] == pytest.approx(1)


def test_theta_is_the_maximum_likelihood_estimate():
    x, names, response = sample("negative_binomial")
    estimate = family("negative_binomial").fit(x, names, response)
    theirs = sm.NegativeBinomial(response.y, x).fit([0.3, 0.5, -0.4, 0.5], method="newton", disp=0)
    np.testing.assert_allclose([*estimate.params, 1 / estimate.statistics["theta"]], theirs.params, rtol=1e-6)


def test_counts_without_overdispersion_end_at_poisson_and_say_so():
    x, names, _ = sample("poisson")
    response = Response(np.random.default_rng(0).binomial(4, stats.norm.cdf(x[:, 1] / 2)).astype(float))
    estimate = family("negative_binomial").fit(x, names, response)
    assert [event.kind for event in estimate.events] == ["no_overdispersion"]
    np.testing.assert_allclose(estimate.params, family("poisson").fit(x, names, response).params, atol=1e-6)


def test_the_gamma_likelihood_is_maximised_over_its_shape():
    x, names, response = sample("gamma")
    estimate = family("gamma").fit(x, names, response)
    mu = family("gamma").predict(x, estimate)
    best = optimize.minimize_scalar(lambda k: -stats.gamma.logpdf(response.y, k, scale=mu / k).sum(), (1, 3))
    assert estimate.statistics["loglik"] == pytest.approx(-best.fun, abs=1e-7)


def test_exposure_is_refused_where_it_means_nothing():
    x, names, response = sample("poisson")
    assert "exposure" in family("poisson").roles - family("poisson", link="identity").roles
    with pytest.raises(StudyError, match="nothing under the identity link"):
        family("poisson", link="identity").fit(x, names, replace(response, offset=x[:, 1], exposure=np.exp(x[:, 1])))


def test_zeros_need_a_tweedie_power_below_two():
    with pytest.raises(FitError, match="power between 1 and 2"):
        family("tweedie", power=2.5).fit(*sample("tweedie"))


def test_a_maximum_outside_the_links_range_is_not_passed_off():
    a = np.linspace(0, 1, 200)
    with pytest.raises(FitError, match="did not converge"):
        family("poisson", link="identity").fit(*design("poisson", a=a), Response(np.floor(30 * a**6)))
