"""By default the errors are right for sampling weights, for counts and for variance weights."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gapfit


@pytest.fixture(scope="module")
def survey():
    rng, n = np.random.default_rng(0), 600
    x, w = rng.integers(0, 4, n) * 1.0, rng.lognormal(8, 0.8, n)
    rows = {"x": x, "w": w, "whole": w.round(), "strata": rng.choice([1, 50, 400], n), "few": rng.integers(1, 4, n)}
    rows |= {"y": (rng.random(n) < expit(0.6 * x - 1)) * 1, "size": x + rng.normal(size=n), "noise": rng.normal(size=n)}
    rows |= {"mean": x + rng.normal(size=n) / np.sqrt(w), "count": rng.poisson(2, n), "time": rng.exponential(size=n)}
    rows["scaled"] = w / w.mean()
    return pd.DataFrame(rows).assign(by_outcome=lambda rows: 4 - 3 * rows["y"], area=np.arange(n) % 12)


def errors(frame, formula, **keys):
    return gapfit.analyze(frame, formula, **{"variants": ["listwise"]} | keys).tidy()["std_error"].to_numpy()


@pytest.mark.parametrize(
    ("formula", "keys", "kind"),
    [
        *(("y ~ x", {"family": "binomial", "weights": w}, "robust") for w in ("w", "whole", "strata", "by_outcome")),
        ("y ~ x + noise", {"family": "binomial", "weights": "whole"}, "robust"),
        ("y ~ x + noise", {"family": "binomial", "weights": "few"}, "model"),
        ("count ~ x", {"family": "poisson", "weights": "w"}, "robust"),
        ("I(count / w) ~ x", {"family": "poisson", "weights": "w"}, "model"),
        *(("I(count / 2) ~ x", {"family": "poisson", "weights": w}, "robust") for w in ("w", "scaled")),
        ("time ~ x", {"family": "cox", "event": "y", "weights": "whole"}, "robust"),
        ("size ~ x", {"weights": "w"}, "robust"),
        ("mean ~ x", {"weights": "w"}, "model"),
    ],
)
def test_the_default_errors_suit_the_weights(survey, formula, keys, kind):
    found = errors(survey, formula, **keys)
    for each in ("model", "robust"):
        assert np.array_equal(found, errors(survey, formula, **keys, errors=each)) == (each == kind)


@pytest.mark.parametrize("by", [["x", "y"], ["x", "y", "area"]])
def test_a_table_of_counts_has_the_errors_of_its_rows(survey, by):
    table = survey[by].value_counts().reset_index(name="n")
    expected = errors(survey, "y ~ x", family="binomial")
    np.testing.assert_allclose(errors(table, "y ~ x", family="binomial", weights="n"), expected, rtol=1e-6)


def test_a_table_of_rounded_rates_has_the_errors_of_its_counts():
    table = pd.DataFrame({"area": list("abc"), "claims": [1181, 1021, 305], "years": [7597.1, 6297.8, 1736.4]})
    rounded = table.assign(rate=(table["claims"] / table["years"]).round(4), years=table["years"].round())
    expected = errors(table, "claims ~ area", family="poisson", exposure="years")
    np.testing.assert_allclose(errors(rounded, "rate ~ area", family="poisson", weights="years"), expected, rtol=1e-3)


def test_controls_that_are_matched_to_cases_are_no_table_of_counts():
    rows = pd.DataFrame({"y": np.arange(400) % 2, "age": np.arange(400) // 80}).assign(w=lambda r: 50 - 49 * r["y"])
    keys = {"family": "binomial", "weights": "w"}
    np.testing.assert_array_equal(errors(rows, "y ~ age", **keys), errors(rows, "y ~ age", **keys, errors="robust"))


def test_sampling_weights_reach_the_events_the_twin_and_the_joint_tests(survey):
    frame = survey.assign(noise=survey["noise"].mask(survey.index % 9 == 0))
    variants = {"regression": {"m": 3, "joint_test": "D3"}}
    analysis = gapfit.analyze(frame, "y ~ C(x) + noise", family="binomial", weights="w", variants=variants)
    assert analysis.events()["message"].str.contains("'w' is read as sampling weights").any()
    assert analysis.to_statsmodels("regression").cov_type == "HC0"
    assert analysis.tests()["method"].tolist() == ["D1"]


def test_large_sampling_weights_select_no_noise(survey):
    keys = {"family": "binomial", "weights": "w"}
    chosen = gapfit.analyze(survey, "y ~ x + noise + time", variants=["stepwise"], **keys).tidy()
    assert chosen["term"][chosen["estimate"] != 0].tolist() == ["Intercept", "x"]


@pytest.mark.parametrize(("kind", "same_as"), [("sampling", "robust"), ("counts", "model"), ("variance", "model")])
@pytest.mark.parametrize("weights", ["few", "whole"])
def test_a_declared_kind_is_not_guessed_at(survey, weights, kind, same_as):
    keys = {"family": "binomial", "weights": weights, "variants": ["listwise"]}
    analysis = gapfit.analyze(survey, "y ~ x + noise", weights_are=kind, **keys)
    np.testing.assert_allclose(analysis.tidy()["std_error"], errors(survey, "y ~ x + noise", errors=same_as, **keys))
    assert "weights" not in analysis.events()["kind"].tolist()


@pytest.mark.parametrize("asked", ["auto", "robust"])
@pytest.mark.parametrize(
    ("formula", "keys"),
    [("size ~ x", {}), ("time ~ x", {"family": "tweedie", "exposure": "scaled"}), ("y ~ x", {"family": "binomial"})],
)
def test_declared_counts_equal_their_repeated_rows(survey, formula, keys, asked):
    keys, columns = keys | {"variants": ["listwise"], "errors": asked}, ["estimate", "std_error", "df"]
    counted = gapfit.analyze(survey, formula, weights="few", weights_are="counts", **keys).tidy()
    repeated = gapfit.analyze(survey.loc[survey.index.repeat(survey["few"])], formula, **keys).tidy()
    np.testing.assert_allclose(counted[columns], repeated[columns], rtol=1e-6)


def test_a_table_of_counted_scores_has_the_errors_of_its_rows(survey):
    rows = survey.assign(score=(survey["size"] / 3).round().clip(0, 1) + survey["y"])
    table = rows[["x", "score"]].value_counts().reset_index(name="n")
    np.testing.assert_allclose(errors(table, "score ~ x", weights="n"), errors(rows, "score ~ x"), rtol=1e-6)


def test_a_survey_that_splits_almost_evenly_is_asked_about():
    rows = pd.DataFrame({"x": np.arange(402) % 2, "y": np.arange(402) // 2 % 2, "w": 100 + np.arange(402)})
    with pytest.raises(gapfit.GapfitError, match=r"'w' could hold the counts.*`weights_are`"):
        errors(rows, "y ~ x", family="binomial", weights="w")
    assert errors(rows, "y ~ x", family="binomial", weights="w", weights_are="sampling")[1] > 0.2


@pytest.mark.parametrize("days", [12, 365.25])
def test_a_yearly_rate_may_be_weighted_in_other_units(days):
    rng, n = np.random.default_rng(1), 3_000
    rows = pd.DataFrame({"x": rng.normal(size=n), "noise": rng.normal(size=n), "years": rng.uniform(0.003, 1, n)})
    rows["claims"] = rng.poisson(rows["years"] * np.exp(0.3 * rows["x"] - 1))
    rows = rows.assign(rate=rows["claims"] / rows["years"], w=rows["years"] * days)
    keys = {"family": "poisson", "variants": ["listwise", "stepwise"]}
    found = gapfit.analyze(rows, "rate ~ x + noise", weights="w", **keys).tidy()
    expected = gapfit.analyze(rows, "claims ~ x + noise", exposure="years", **keys).tidy()
    np.testing.assert_allclose(found["estimate"], expected["estimate"], atol=1e-6)
    np.testing.assert_allclose(found["std_error"], expected["std_error"], rtol=0.1)
