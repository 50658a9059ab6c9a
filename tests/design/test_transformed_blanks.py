"""Under any transform, `x Is Missing` compares a blank with a row at the mean of x."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import gapfit
from gapfit.design import learning
from gapfit.scoring import to_sql


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    x, z, blank = rng.lognormal(0, 0.8, 800), rng.lognormal(0, 0.3, 800), rng.random(800) < 0.25
    y = rng.random(800) < expit(np.where(blank, 1.0, 0.3 * x**2 - 3))
    return pd.DataFrame({"y": y * 1, "x": np.where(blank, np.nan, x), "z": z})


def analyze(frame, terms, **keys):
    return gapfit.analyze(frame, f"y ~ {terms}", **{"family": "binomial", "variants": ["informative"]} | keys)


@pytest.mark.parametrize("terms", ["bs(x, df=5) + z", "x + I(x ** 2)", "poly(log(x), 2)", "I(x / z)"])
def test_the_indicator_is_the_distance_from_a_row_at_the_mean_and_no_prediction_moves(loans, terms, monkeypatch):
    rows = pd.DataFrame({"x": [np.nan, loans["x"].mean(), np.inf, -1.0, 2.0], "z": loans["z"].mean()})
    analysis = analyze(loans, terms)
    scores = analysis.scorer("informative").score(rows)["prediction"]
    estimate = analysis.tidy().set_index("term")["estimate"]["x Is Missing"]
    assert estimate == pytest.approx(logit(scores[0]) - logit(scores[1]))
    assert analysis.tests()["verdict"].iloc[-1] == "Being missing matters."
    finite = rows.drop(index=2)
    in_sql = duckdb.from_df(finite).project(to_sql(analysis.scorer("informative"))).fetchnumpy()
    np.testing.assert_allclose(*in_sql.values(), scores[finite.index])

    with_fill = learning.with_fill
    monkeypatch.setattr(learning, "with_fill", lambda part, observed, *_: with_fill(part, observed))
    np.testing.assert_allclose(analyze(loans, terms).scorer("informative").score(rows)["prediction"], scores, 1e-6)


def test_a_structural_blank_is_compared_with_a_row_at_the_mean(loans):
    frame = loans.assign(has=loans["x"].notna() * 1)
    analysis = analyze(frame, "log(x)", variants=["listwise"], columns={"x": {"applies_when": "has == 1"}})
    assert analysis.scorer("listwise").coding.parts[0].fill == pytest.approx(np.log(loans["x"].mean()))


def test_a_pole_at_the_mean_leaves_the_transforms_own_mean(loans):
    frame = loans.assign(x=loans["x"] - loans["x"].mean())
    assert analyze(frame, "I(1 / x)").design().coding.parts[0].fill == pytest.approx((1 / frame["x"]).mean())


def test_the_gain_is_what_a_model_loses_by_putting_the_mean_in_the_holes(loans):
    comparison = analyze(loans, "x + I(x ** 2)", variants=["informative", "mean"]).comparison()
    loss = comparison.losses.mean()
    assert comparison.gain["gain"][0] == pytest.approx(loss["mean"] - loss["informative"], rel=1e-5)
