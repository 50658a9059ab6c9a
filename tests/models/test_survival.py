"""Cox and Weibull regression."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gapfit.errors import FitError
from gapfit.models import Response
from gapfit.models.survival import survival_statistics
from models.samples import design, errors, family, sample
from outside import program


def test_cox_matches_statsmodels_with_ties():
    x, names, response = sample("cox")
    estimate = family("cox").fit(x, names, response)
    theirs = sm.PHReg(response.y, x, response.event, ties="efron").fit()
    np.testing.assert_allclose(estimate.params, theirs.params, atol=1e-9)
    np.testing.assert_allclose(estimate.covariance, theirs.cov_params(), rtol=1e-6)
    assert estimate.statistics["loglik"] == pytest.approx(theirs.llf)


@pytest.mark.parametrize(("name", "function"), [("cox", "coxph"), ("weibull", "survreg")])
def test_weighted_and_clustered_fits_match_r(name, function, tmp_path):
    x, names, response = sample(name)
    weights, cluster = np.random.default_rng(0).uniform(0.5, 4, 400), np.arange(400) % 40
    table = np.column_stack([x[:, -2:], response.y, response.event, weights, cluster])
    np.savetxt(tmp_path / "rows", table, header="a b time event w g", comments="")
    code = (
        f"library(survival); f <- {function}(Surv(time, event) ~ a + b, read.table('rows', TRUE), weights = w, "
        "model = TRUE); changes <- rowsum(residuals(f, 'dfbeta', weighted = TRUE), read.table('rows', TRUE)$g); "
        "plain <- if (is.null(f$naive.var)) f$var else f$naive.var; "
        "cat(format(c(f$loglik[2], diag(plain), colSums(changes^2)), digits = 15))"
    )
    done = subprocess.run([program("Rscript"), "-e", code], cwd=tmp_path, capture_output=True, check=True)
    own = family(name).fit(x, names, replace(response, weights=weights))
    clustered = family(name).fit(x, names, replace(response, weights=weights, cluster=cluster))
    small_sample = 40 / 39 * 399 / (400 - len(own.params))
    ours = [own.statistics["loglik"], *errors(own) ** 2, *errors(clustered) ** 2 / small_sample]
    np.testing.assert_allclose(ours, np.array(done.stdout.split(), float), rtol=1e-5)


def test_the_baseline_is_that_of_the_mean_row():
    rng = np.random.default_rng(0)
    a = rng.normal(2020, 1, 20_000)
    response = Response(rng.exponential(np.exp(2020 - a) / 3))
    estimate = family("cox").fit(*design("cox", a=a), response)
    times, hazard = estimate.nuisance["times"], estimate.nuisance["cumulative_hazard"]
    assert hazard[np.searchsorted(times, 0.3)] == pytest.approx(0.9, rel=0.04)
    assert family("cox").predict(np.array([[a.mean()]]), estimate) == pytest.approx(1)


def test_both_losses_measure_the_same_thing():
    rng = np.random.default_rng(0)
    a = rng.normal(size=5000)
    response, means = Response(rng.exponential(np.exp(a / 2)), event=np.ones(5000)), []
    for name in ("cox", "weibull"):
        x, names = design(name, a=a)
        estimate = family(name).fit(x, names, response)
        means.append(family(name).loss(response, family(name).predict(x, estimate), estimate).mean())
    assert means == pytest.approx([(a / 2 + response.y / np.exp(a / 2)).mean()] * 2, abs=0.005)


def test_weibull_is_scipys_distribution():
    x, names, response = sample("weibull")
    model = family("weibull")
    estimate = model.fit(x, names, response)
    fitted = stats.weibull_min(np.exp(-estimate.params[-1]), scale=np.exp(x @ estimate.params[:-1]))
    expected = np.where(response.event, fitted.logpdf(response.y), fitted.logsf(response.y))
    assert estimate.terms[-1] == "Log(scale)"
    np.testing.assert_allclose(model.predict(x, estimate), fitted.median())
    np.testing.assert_allclose(model.loss(response, fitted.median(), estimate), -expected)


def test_weibull_refuses_a_time_of_zero():
    x, names, response = sample("weibull")
    with pytest.raises(FitError, match="must be positive"):
        family("weibull").fit(x, names, replace(response, y=response.y - 1))


@given(st.integers(0, 999))
def test_concordance_counts_every_known_pair(seed):
    time, risk, weights, event = np.random.default_rng(seed).integers([0, 0, 1, 0], [6, 4, 4, 2], (30, 4)).T
    known = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pairs = known * np.outer(weights * event, weights)
    expected = (pairs * (1 + np.sign(risk[:, None] - risk)) / 2).sum() / pairs.sum()
    found = survival_statistics(Response(time, weights=weights, event=event), risk, 0.0, 0.0)
    assert found["concordance"] == pytest.approx(expected)
