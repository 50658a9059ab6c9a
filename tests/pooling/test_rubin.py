"""Rubin's rules."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

from gapfit.errors import DataError
from gapfit.pooling.rubin import imputations_needed, pool, pool_r_squared
from outside import data, reference

Q, U = [13, 14, 15, 16, 17], [3, 4, 5, 6, 7]


@pytest.mark.parametrize(("complete", "df", "fmi"), [(np.inf, 28.44444, 0.4147527), (27, 10.13702, 0.4701509)])
def test_a_worked_example(complete, df, fmi):
    row = pool(Q, U, complete, terms=["x"]).tidy().iloc[0]
    low, high = stats.t.interval(0.95, df, 15, 8**0.5)
    expected = {"term": "x", "estimate": 15, "std_error": 8**0.5, "df": df, "p_value": 2 * stats.t.sf(15 / 8**0.5, df)}
    expected |= {"conf_low": low, "conf_high": high, "fmi": fmi, "riv": 0.6, "lambda": 0.375, "mc_error": 0.5**0.5}
    assert list(row.index) == list(expected)
    assert row["term"] == expected.pop("term")
    assert row.iloc[1:].to_dict() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_matches_mice(model):
    known = reference("pooling")[model]
    expected = pd.DataFrame(known["pooled"]).T
    pooled = pool(known["estimates"], known["covariances"], expected["dfcom"].iloc[0], known["terms"])
    theirs = {"within_variance": "ubar", "between_variance": "b", "total_variance": "t", "std_error": "se"}
    theirs |= {"lambda_": "lambda", "p_value": "p", "conf_low": "ci_low", "conf_high": "ci_high"}
    for name in ("estimate", "df", "riv", "fmi", *theirs):
        np.testing.assert_allclose(getattr(pooled, name), expected[theirs.get(name, name)], rtol=1e-6)
    np.testing.assert_allclose(pooled.covariance, known["total_covariance"], rtol=1e-6)
    large = pool(known["estimates"], known["covariances"])
    np.testing.assert_allclose(large.df, list(known["df_rubin_1987"].values()), rtol=1e-6)


def test_r_squared_matches_mice():
    known = reference("pooling")["linear"]
    pooled = pool_r_squared(known["r_squared_each"], 25)
    assert list(vars(pooled).values()) == pytest.approx(list(known["r_squared"].values()), rel=1e-6)


def test_a_weak_r_squared_has_its_interval_floored_before_squaring():
    pooled = pool_r_squared([0.001, 0.002, -1e-17], 20)
    assert pooled.conf_low == 0 < pooled.estimate < pooled.conf_high
    assert pool_r_squared([1, 1], 20).estimate == pytest.approx(1)


@pytest.mark.filterwarnings("error")
def test_the_limits_of_the_formulas():
    same = pool([0.1] * 3, [4] * 3)
    assert (same.df[0], same.fmi[0], same.riv[0]) == (np.inf, 0, 0)
    assert same.conf_high[0] == pytest.approx(0.1 + 2 * stats.norm.ppf(0.975))
    assert pool([0.1] * 3, [4] * 3, 27).df[0] == pytest.approx(27 * 28 / 30)
    assert (pool(Q, [0] * 5).df[0], pool(Q, [0] * 5).fmi[0]) == (4, 1)
    assert pool(Q, [0] * 5, 27).conf_high[0] == np.inf
    assert pool([2, 2], [0, 0], 27).tidy().notna().all(axis=None)


def test_labelled_fits_are_matched_by_name():
    rng = np.random.default_rng(0)
    q, u = rng.normal(size=(3, 2)), np.array([[[1, 0.2], [0.2, 5]]] * 3)
    series = [pd.Series(row, ["a", "b"]) for row in q]
    frames = [pd.DataFrame(matrix, ["a", "b"], ["a", "b"]).iloc[::-1, ::-1] for matrix in u]
    series[1] = series[1][::-1]
    expected = pool(q, u, terms=["a", "b"]).tidy()
    pd.testing.assert_frame_equal(pool(series, frames).tidy(), expected)
    variances = pd.DataFrame({"b": [5] * 3, "a": [1] * 3})
    pd.testing.assert_frame_equal(pool(pd.DataFrame(series), variances).tidy(), expected)
    assert pool(pd.Series(Q), pd.Series(U)).total_variance == pytest.approx([8])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1]), "at least 2 fits"),
        (([], []), "at least 2 fits"),
        (([1, np.nan], [1, 1]), "fit 1 hold nan"),
        (([1, 2], [np.inf, 1]), "fit 0 hold inf"),
        (([1, 2], [1, -1]), "negative variance"),
        (([1, 2], [1, 1, 1]), "shape"),
        (([[1, 2], [1]], [[1, 1], [1]]), "same terms"),
        (([pd.Series({"a": 1}), pd.Series({"b": 1})], [1, 1]), "differ in 'a', 'b'"),
        ((Q, U, 0), "df_complete"),
        ((Q, U, 5, ["a", "b"]), "2 terms are named"),
    ],
)
def test_what_cannot_be_pooled_is_refused(arguments, message):
    with pytest.raises(DataError, match=message):
        pool(*arguments)


@given(st.integers(0, 999), st.integers(2, 30), st.integers(1, 500), st.integers(-9, 9))
def test_pooling_is_free_of_units_and_never_gains_information(seed, m, complete, exponent):
    rng, unit = np.random.default_rng(seed), 10.0**exponent
    q, u = rng.normal(size=(m, 2)), rng.exponential(size=(m, 2))
    pooled = pool(q, u, complete)
    assert ((pooled.df > 0) & (pooled.df < complete) & (pooled.lambda_ < pooled.fmi) & (pooled.fmi < 1)).all()
    np.testing.assert_allclose(pool(q * unit, u * unit**2, complete).p_value, pooled.p_value)


def test_the_imputations_needed_use_the_upper_bound_of_fmi():
    odds = 0.3 / 0.7 * np.exp(1.959964 * (2 / 20) ** 0.5)
    assert imputations_needed([0.1, np.nan, 0.3], 20) == np.ceil(1 + 200 * (odds / (1 + odds)) ** 2) == 41
    assert (imputations_needed(0, 20), imputations_needed(1, 20)) == (2, 201)


COLUMNS = ["term", "estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "fmi"]


@pytest.mark.parametrize(
    ("model", "fit"),
    [
        ("linear", lambda table: smf.ols("chl ~ age + bmi", table).fit()),
        ("linear", lambda table: smf.glm("chl ~ age + bmi", table).fit()),
        ("logistic", lambda table: smf.logit("I(1 * (hyp == 'yes')) ~ bmi + chl", table).fit(disp=False)),
    ],
)
def test_statsmodels_results_match_mice(model, fit):
    expected = pd.DataFrame(reference("pooling")[model]["pooled"]).T
    tables = data("nhanes2_completed")
    pooled = pool(fit(table) for _, table in tables.groupby(tables.columns[0]))
    assert list(pooled) == COLUMNS
    theirs = expected[["estimate", "se", "df", "p", "ci_low", "ci_high", "fmi"]].astype(float)
    np.testing.assert_allclose(pooled[COLUMNS[1:]], theirs, rtol=1e-6)


def rows(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"a": rng.normal(size=120), "b": rng.normal(size=120)})
    return np.digitize(x["a"] + rng.logistic(size=120), [-1, 1]), x


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    "fit",
    [
        lambda y, x: sm.MNLogit(y, x).fit(disp=False),
        lambda y, x: sm.PHReg(y + 1.0, x).fit(),
        lambda y, x: OrderedModel(y, x).fit(method="bfgs", disp=False),
        lambda y, x: sm.QuantReg(y, x).fit(),
        lambda y, x: sm.Poisson(y, x).fit(disp=False),
    ],
)
def test_each_kind_of_result_pairs_every_estimate_with_its_own_error(fit, labelled):
    results = [fit(y, x if labelled else x.to_numpy()) for y, x in map(rows, range(3))]
    q, errors = (np.array([np.asarray(getattr(one, key)).T.ravel() for one in results]) for key in ("params", "bse"))
    pooled = pool(results)
    assert pooled["term"].is_unique and pooled["term"][0].endswith("a" if labelled else "x1")
    np.testing.assert_allclose(pooled["estimate"], q.mean(axis=0))
    np.testing.assert_allclose(pooled["std_error"] ** 2, (errors**2).mean(axis=0) + 4 / 3 * q.var(axis=0, ddof=1))


def test_results_are_matched_by_name_and_refused_if_they_cannot_be_pooled():
    (y, x), (other_y, other_x) = rows(0), rows(1)
    first, second = sm.OLS(y, x).fit(), sm.OLS(other_y, other_x).fit()
    pd.testing.assert_frame_equal(pool([first, sm.OLS(other_y, other_x[["b", "a"]]).fit()]), pool([first, second]))
    assert (pool([first, second], df_complete=5)["df"] < 5).all()
    for results, message in [
        ([first], "at least 2 fits"),
        (first, "at least 2 fits"),
        ([first, sm.OLS(y, x[["a"]]).fit()], "differ in 'b'"),
        ([first.model, second.model], "got OLS. Call fit"),
        (Q, "got int"),
    ]:
        with pytest.raises(DataError, match=message):
            pool(results)
