import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gapfit.normal import fit_normal, little_test
from gapfit.normal.estimation import maximise
from gapfit.normal.kernels import truncated_normal
from gapfit.normal.patterns import Patterns
from gapfit.normal.sampling import Sampler, convergence_rate
from outside import data, reference


def holed(seed, n=300, p=4, q=3, share=0.2):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    values[:, :q][rng.random((n, q)) < share] = np.nan
    return values


def plain_loglik(values, mean, covariance):
    patterns, which = np.unique(~np.isnan(values), axis=0, return_inverse=True)
    return sum(
        stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(values[which == g][:, seen]).sum()
        for g, seen in enumerate(patterns)
        if seen.any()
    )


@pytest.mark.parametrize("case", ["first_four", "all_six", "monotone"])
def test_moments_and_littles_test_match_r(case):
    expected = reference("em_mvn")[case]
    values = data("airquality_monotone" if case == "monotone" else "airquality")[expected["columns"]].to_numpy(float)
    fit, test, little = fit_normal(values), little_test(values), expected["little_mcar"]
    np.testing.assert_allclose(fit.mean, expected["mean"], rtol=1e-6)
    np.testing.assert_allclose(fit.covariance, expected["covariance"], rtol=1e-6)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    assert (fit.iterations == 0) == (case == "monotone")
    assert (test.statistic, test.p_value) == pytest.approx((little["statistic"], little["p"]), rel=1e-6)
    assert (test.df, test.patterns) == (little["df"], little["patterns"])


@given(st.integers(0, 10_000), st.integers(0, 4), st.booleans())
def test_no_nearby_moments_are_more_likely(seed, q, monotone):
    values, rng = holed(seed, q=q), np.random.default_rng(seed)
    if monotone:
        values[:, ::-1][np.logical_or.accumulate(np.isnan(values[:, ::-1]), axis=1)] = np.nan
    fit = fit_normal(values)
    assert fit.loglik == pytest.approx(plain_loglik(values, fit.mean, fit.covariance), abs=1e-7)
    shift, bend = rng.normal(size=4) * 1e-4, rng.normal(size=(4, 4)) * 1e-4
    for sign in (1, -1):
        assert plain_loglik(values, fit.mean + sign * shift, fit.covariance + sign * (bend + bend.T)) < fit.loglik


def test_units_and_sign_do_not_matter():
    values, units = holed(0), np.array([1e-9, -1e9, 1e100, 1.0])
    plain, scaled = fit_normal(values), fit_normal(values * units)
    np.testing.assert_allclose(scaled.covariance / np.outer(units, units), plain.covariance, rtol=1e-7)
    assert little_test(values * units).statistic == pytest.approx(little_test(values).statistic)


def test_redundant_columns_change_nothing():
    values = holed(1)
    padded = np.column_stack([values, values[:, 0], -values[:, 3], np.ones(300), values[:, 0] + values[:, 1]])
    np.testing.assert_allclose(fit_normal(padded).covariance[:4, :4], fit_normal(values).covariance, rtol=1e-4)
    test, plain = little_test(padded), little_test(values)
    assert (test.statistic, test.df) == pytest.approx((plain.statistic, plain.df))


def test_a_full_set_of_indicators_is_tested_like_all_but_one():
    values = holed(2)
    levels = np.eye(3)[np.random.default_rng(0).integers(3, size=300)]
    levels[::7] = np.nan
    every, most = little_test(np.hstack([values, levels])), little_test(np.hstack([values, levels[:, 1:]]))
    assert (every.statistic, every.df) == pytest.approx((most.statistic, most.df))


def test_columns_never_observed_together_keep_their_own_moments():
    values = holed(3, p=2, q=0)
    values[:150, 0] = values[150:, 1] = np.nan
    np.testing.assert_allclose(fit_normal(values).covariance, np.diag(np.nanvar(values, axis=0)), atol=1e-8)
    assert "two patterns" in little_test(values).note


@pytest.mark.parametrize(("n", "p"), [(10, 30), (50, 20)])
def test_too_few_rows_fall_back_on_a_ridge_and_have_no_test(n, p):
    values = holed(4, n, p, 20)
    fit, test = fit_normal(values), little_test(values)
    assert fit.ridge > 0 and np.linalg.eigvalsh(fit.covariance)[0] > 0.01
    assert np.isnan(test.p_value) and "too few" in test.note


def test_a_column_that_is_nearly_all_holes_still_converges():
    values = holed(5, n=20_000, p=3, q=2)
    values[25:, 0] = np.nan
    fit = fit_normal(values)
    assert fit.converged and fit.iterations < 300  # plain EM would take some 20,000 steps


def test_running_out_of_steps_is_reported():
    fit = fit_normal(holed(5), max_iterations=2)
    assert (fit.iterations, fit.converged) == (2, False)


def test_littles_test_holds_its_level_and_rejects_mar():
    assert stats.kstest([little_test(holed(seed)).p_value for seed in range(200)], "uniform").pvalue > 0.01
    values = holed(0, q=0)
    values[values[:, 3] > 0.5, 0] = np.nan
    assert little_test(values).p_value < 1e-10


def test_the_rate_is_the_worst_fraction_of_missing_information():
    values = holed(6, n=1000, p=2, q=0)
    holes = values[:, 1] > 0.5
    values[holes, 0] = np.nan
    x = np.column_stack([np.ones(1000), values[:, 1]])
    worst = np.linalg.eigvals(np.linalg.solve(x.T @ x, x[holes].T @ x[holes])).max()
    rate = convergence_rate(maximise(Patterns.of(values.T)), np.random.default_rng(0))
    assert worst > 0.7 and rate == pytest.approx(worst, abs=0.01)


def test_condensed_rows_draw_the_same_statistics_as_real_ones():
    whole, rng = Patterns.of(holed(7, n=400, p=3, q=2, share=0.4).T), np.random.default_rng(0)
    assert len(whole.condensed().rows) < 20
    draws = []
    for rows in (whole, whole.condensed()):
        sampler = Sampler(whole, maximise(rows), np.zeros(2, int), np.full(2, -np.inf), np.full(2, np.inf))
        chain = sampler.run(5000, rng)
        draws.append(np.hstack([chain.sums, chain.squares])[::5])
    assert stats.ks_2samp(*draws).pvalue.min() > 0.001


@pytest.mark.parametrize("ends", [(-1, np.inf), (0.5, 1), (8, np.inf), (-np.inf, -40), (-0.1, 0.1), (1, 4), (-3, 0)])
def test_truncated_draws_follow_the_truncated_normal(ends):
    rng = np.random.default_rng(0)
    draws = [truncated_normal(*map(float, ends), rng) for _ in range(2000)]
    assert stats.kstest(draws, stats.truncnorm(*ends).cdf).pvalue > 0.001
