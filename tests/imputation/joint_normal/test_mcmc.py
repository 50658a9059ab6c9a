import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gapfit
from gapfit.errors import StudyError


def sample(seed=0, n=300):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    z = 0.4 * x + 0.9 * rng.normal(size=n)
    y = 3 + 5 * x + 7 * z + rng.normal(size=n)
    holes = rng.logistic(size=n) < -0.5 + (y - 3) / y.std()
    return pd.DataFrame({"x": np.where(rng.random(n) < 0.15, np.nan, x), "z": np.where(holes, np.nan, z), "y": y})


def fills(frame, name, **settings):
    return gapfit.impute(frame, "mcmc", **settings).imputed.fills[name]


def test_intervals_cover_the_truth_under_mar():
    tables = [gapfit.analyze(sample(seed), "y ~ x + z", variants={"mcmc": {"m": 5}}).tidy() for seed in range(250)]
    covered = np.mean([(table.conf_low < [3, 5, 7]) & (table.conf_high > [3, 5, 7]) for table in tables], axis=0)
    np.testing.assert_allclose(covered, 0.95, atol=0.042)  # 3 Monte Carlo errors


def test_one_hole_is_drawn_from_the_t_of_bayesian_regression():
    x, y = np.r_[np.arange(7.0), 9], np.array([1, 3, 2, 5, 4, 7, 5, np.nan])
    line = stats.linregress(x[:7], y[:7])
    spread = line.stderr * np.sqrt(28 * (1 + 1 / 7) + (9 - 3) ** 2)
    draws = fills(pd.DataFrame({"x": x, "y": y}), "y", m=1000)[:, 0]
    assert stats.kstest(draws, stats.t(5, line.intercept + 9 * line.slope, spread).cdf).pvalue > 0.01


def test_levels_are_drawn_with_their_posterior_probabilities():
    rng, shares, centres = np.random.default_rng(0), np.array([0.08, 0.62, 0.3]), np.array([2.0, 0.0, -1.5])
    level = rng.choice(3, 20_000, p=shares)
    x = centres[level] + rng.normal(size=20_000)
    holes = rng.logistic(size=20_000) < x - 1
    drawn = fills(pd.DataFrame({"x": x, "g": pd.Series(level).astype(str).mask(holes)}), "g", m=5)
    posterior = shares * stats.norm.pdf(x[holes, None], centres)
    posterior /= posterior.sum(axis=1, keepdims=True)
    for rows in np.array_split(np.argsort(x[holes]), 4):
        found = [np.mean(drawn[:, rows] == code) for code in range(3)]
        np.testing.assert_allclose(found, posterior[rows].mean(axis=0), atol=0.035)


def test_a_column_of_zeros_and_ones_gets_zeros_and_ones():
    frame = sample()
    assert set(fills(frame.assign(z=np.sign(frame.z).clip(0)), "z", m=2).ravel()) == {0, 1}


def test_bounds_truncate_the_draws_and_pile_nothing_on_the_bound():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.r_[rng.exponential(size=4000).clip(max=3), [np.nan] * 1000]})
    drawn, mean, sd = fills(frame, "x", m=1, columns={"x": {"min": 0, "max": 3}})[0], frame.x.mean(), frame.x.std()
    assert drawn.min() > 0 and drawn.max() < 3
    assert stats.kstest(drawn, stats.truncnorm(-mean / sd, (3 - mean) / sd, mean, sd).cdf).pvalue > 0.01


def test_a_count_outcome_is_filled_with_counts():
    frame = sample().assign(y=np.random.default_rng(0).poisson(1, 300).astype(float))
    frame.loc[::4, "y"] = np.nan
    drawn = fills(frame, "y", m=2, formula="y ~ x", family="poisson")
    assert drawn.min() == 0 and (drawn % 1 == 0).all()


def test_a_level_in_which_a_column_is_never_observed_does_not_wander():
    frame = sample().assign(g=["rare"] * 3 + ["a", "b", "c"] * 99)[["z", "g"]]
    frame.loc[:2, "z"] = np.nan
    assert fills(frame, "z", m=20, burn_in=300)[:, :3].std() < 2 * frame.z.std()


def test_a_heavy_ridge_removes_correlation():
    frame = sample()
    y = frame.y[frame.z.isna()]
    assert np.corrcoef(fills(frame, "z", m=1, prior="ridge")[0], y)[0, 1] > 0.7
    assert abs(np.corrcoef(fills(frame, "z", m=1, prior="ridge", prior_rows=1e6)[0], y)[0, 1]) < 0.3


def test_a_heavy_informative_prior_decides_the_fills():
    frame = sample()[["z", "y"]]
    prior = {"prior_mean": {"z": 50, "y": 0}, "prior_covariance": {"z": {"z": 17, "y": -8}, "y": {"y": 4}}}
    drawn = fills(frame, "z", m=20, prior="informative", prior_rows=1e9, **prior)
    residual = drawn - (50 - 2 * frame.y[frame.z.isna()].to_numpy())
    assert (residual.mean(), residual.std()) == pytest.approx((0, 1), abs=0.07)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"prior": "informative"}, "needs prior_rows"),
        ({"prior_mean": {"z": 1}}, "need prior: informative"),
        ({"prior_rows": 3}, "needs prior: ridge"),
        ({"prior": "informative", "prior_rows": 1, "prior_mean": {"zz": 1}}, "names 'zz'"),
        ({"prior": "informative", "prior_rows": 1, "prior_covariance": {"x": {"z": 99}}}, "not a possible"),
        ({"prior": "informative", "prior_rows": 1, "prior_covariance": {"x": {"z": 0}, "z": {"x": 1}}}, "two values"),
    ],
)
def test_a_wrong_prior_is_explained(options, reason):
    with pytest.raises(StudyError, match=reason):
        gapfit.impute(sample(), "mcmc", **options)


def test_monotone_fills_only_what_breaks_the_pattern():
    frame = sample()
    done = gapfit.impute(frame, "mcmc", m=1, monotone=True).complete(0)
    assert done.z.isna().equals(frame.z.isna())
    assert done.x.isna().equals(frame.x.isna() & frame.z.isna())
    with pytest.raises(StudyError, match="leaves holes"):
        gapfit.analyze(frame, "y ~ x", variants={"mcmc": {"monotone": True}})


def test_traces_and_autocorrelation_describe_the_chains():
    frame = sample()[["z", "y"]]
    frame.loc[frame.index % 4 > 0, "z"] = np.nan
    imputations = gapfit.impute(frame, "mcmc", m=20)
    traces, drawn, tables = imputations.traces, imputations.imputed.fills["z"], imputations.diagnostics
    assert traces.equals(traces.sort_values(["column", "imputation", "iteration"]))
    assert traces["iteration"].max() > 25  # EM's rate is at least the missing share, 0.85
    assert (traces["mean"].mean(), traces["sd"].mean()) == pytest.approx((drawn.mean(), drawn.std()), abs=0.1)
    assert tables["autocorrelation"]["autocorrelation"].iloc[0] > 0.7
    assert tables["convergence"]["settled"].all()


def test_an_interaction_of_an_incomplete_column_is_warned_of():
    events = gapfit.impute(sample(), "mcmc", m=1, formula="y ~ x * z").events
    assert [event.kind for event in events] == ["incompatible"]
