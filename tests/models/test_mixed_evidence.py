"""Neither overdispersion nor weights pass for differences between groups, or hide them."""

import numpy as np
import pandas as pd
import pytest

import gapfit
from gapfit import variants
from gapfit.errors import DataError, FitError


def fit(frame, formula="y ~ x + (1 | g)", **settings):
    return gapfit.analyze(frame, formula, **{"variants": ["listwise"]} | settings)


def estimates(frame, formula="y ~ x + (1 | g)", **settings):
    return fit(frame, formula, **settings).tidy()["estimate"].to_numpy()


def claims(seed, spread=0.0, shape=0.2, n=9_000, groups=300):
    """Negative binomial counts, or Poisson ones if there is no `shape`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"g": rng.integers(groups, size=n), "x": rng.normal(size=n), "t": rng.uniform(0.1, 1, n)})
    mean = frame["t"] * np.exp(0.3 * frame["x"] - 1 + spread * rng.normal(size=groups)[frame["g"]])
    return frame.assign(y=rng.poisson(mean * (rng.gamma(shape, 1 / shape, n) if shape else 1)))


@pytest.mark.parametrize("term", ["1", "1 + x"])
def test_a_factor_of_noise_gets_little_credibility_from_overdispersed_counts(term):
    fits = [fit(claims(seed), f"y ~ x + ({term} | g)", family="poisson", exposure="t") for seed in range(3)]
    effects = pd.concat([each.group_effects() for each in fits])
    assert effects["estimate"].std() < 0.07  # Poisson's law gives 0.25
    assert all(each.glance()["dispersion"][0] > 2 and np.isnan(each.glance()["aic"][0]) for each in fits)
    assert fits[0].events()["message"].str.contains("quasi-Poisson").any()


def test_real_differences_between_groups_survive_overdispersion():
    spreads = [estimates(claims(seed, spread=0.4), family="poisson", exposure="t")[-1] for seed in range(6)]
    assert np.mean(spreads) == pytest.approx(0.4, abs=0.05)


def test_intervals_allow_for_overdispersion_where_the_fit_stays_poissons():
    covered, kept = [], []
    for seed in range(60):
        rng, g = np.random.default_rng(seed), np.arange(600) % 30
        x = rng.normal(size=600)
        y = rng.poisson(np.exp(0.5 + 0.4 * x + 0.6 * rng.normal(size=30)[g]) * rng.gamma(2, 0.5, 600))
        analysis = fit(pd.DataFrame({"g": g, "x": x, "y": y}), family="poisson")
        slope = analysis.tidy().iloc[1]
        covered.append(slope["conf_low"] < 0.4 < slope["conf_high"])
        kept.append(analysis.glance()["dispersion"][0] == 1)
    assert np.mean(kept) > 0.3 and np.mean(covered) > 0.86  # 3 standard errors below 0.95


@pytest.mark.parametrize("groups", [30, 1_000, 3_000])
def test_poisson_counts_keep_their_likelihood_however_small_and_unlike_the_groups(groups):
    analysis = fit(claims(0, spread=1, shape=None, n=3_000, groups=groups), family="poisson", exposure="t")
    assert analysis.glance()["dispersion"][0] == 1 and np.isfinite(analysis.glance()["loglik"][0])
    assert not analysis.events()["message"].str.contains("vary more").any()


def test_counted_rows_and_rates_have_the_dispersion_of_the_rows_that_they_stand_for():
    frame = claims(0, n=2_000, groups=50).assign(n=np.arange(2_000) % 3 + 1)
    copies = frame.loc[frame.index.repeat(frame["n"])].reset_index(drop=True)
    for weighted, plain in (
        (fit(frame, family="poisson", weights="n"), fit(copies, family="poisson")),
        (
            fit(frame.assign(y=frame["y"] / frame["t"]), family="poisson", weights="t"),
            fit(frame, family="poisson", exposure="t"),
        ),
    ):
        assert 2 < weighted.glance()["dispersion"][0] == pytest.approx(plain.glance()["dispersion"][0], rel=1e-4)
        assert weighted.tidy()["estimate"].tolist() == pytest.approx(plain.tidy()["estimate"].tolist(), abs=1e-4)


@pytest.fixture(scope="module")
def survey():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(150), 6)
    frame = pd.DataFrame({"g": g, "x": rng.normal(size=900), "rows": rng.lognormal(5, 1, 900), "equal": 250.5})
    frame = frame.assign(groups=rng.lognormal(5, 1, 150)[g], mean=frame["x"] + rng.normal(size=150)[g])
    return frame.assign(y=frame["mean"] + rng.normal(size=900), yes=lambda rows: (rows["y"] > 0) * 1)


@pytest.mark.parametrize("weights", ["rows", "groups"])
@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("yes", "binomial")])
def test_unequal_sampling_weights_are_refused_before_imputing(survey, monkeypatch, weights, outcome, family):
    monkeypatch.setattr(variants, "impute", lambda *_, **__: pytest.fail("It imputed."))
    for errors in ("auto", "robust"):
        with pytest.raises(FitError, match=r"read as sampling weights.*`cluster: g`.*`weights_are`"):
            fit(survey, f"{outcome} ~ x + (1 | g)", family=family, weights=weights, errors=errors).fits("listwise")


def test_equal_sampling_weights_change_no_estimate(survey):
    weighted, plain = (estimates(survey, "yes ~ x + (1 | g)", family="binomial", weights=w) for w in ("equal", None))
    assert weighted == pytest.approx(plain)


@pytest.mark.parametrize("weights", ["rows", "groups"])
def test_variance_weights_are_known_although_the_groups_effects_do_not_shrink(survey, weights):
    frame = survey.assign(y=survey["mean"] + (survey["y"] - survey["mean"]) / np.sqrt(survey[weights]))
    frame["x"] = frame["x"].mask(frame.index % 7 == 0)
    read = estimates(frame, weights=weights)
    assert read == pytest.approx(estimates(frame, weights=weights, errors="model"))
    assert read[1:] == pytest.approx([1, 1, 1], abs=0.15)


def test_crossed_clusters_are_refused_before_imputing(survey, monkeypatch):
    monkeypatch.setattr(variants, "impute", lambda *_, **__: pytest.fail("It imputed."))
    with pytest.raises(DataError, match=r"^The clusters of 'wave' cut across the levels of 'g'"):
        fit(survey.assign(wave=survey.index % 6), cluster="wave", variants=["chained"]).fits("chained")
