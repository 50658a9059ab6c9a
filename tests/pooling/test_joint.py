"""The joint tests D1, D2 and D3, and the average of several fits."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gapfit.errors import DataError, FitError
from gapfit.models import Response
from gapfit.pooling.joint import d1, d2, d3, wald
from gapfit.pooling.rubin import pool
from models.samples import REGRESSIONS, family, sample
from outside import data, reference


def likelihood_ratios(model, tables, null):
    """Each table's statistic at its own estimates and at the pooled ones, and the full fits."""
    names = np.array(["Intercept", "a", "b", "c"][: tables[0][0].shape[1]])
    full = [model.fit(x, list(names), response) for x, response in tables]
    small = [model.fit(x[:, null], list(names[null]), response) for x, response in tables]

    def ratio(x, response, one, other):
        return 2 * (model.loglik(x, response, one) - model.loglik(x[:, null], response, other))

    own = [ratio(*table, one, other) for table, one, other in zip(tables, full, small, strict=True)]
    return own, [ratio(*table, model.average(full), model.average(small)) for table in tables], full


@pytest.mark.parametrize("entry", ["tests", "tests_first_3_imputations"])
@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_matches_mitml(model, entry):
    expected, rows = reference("pooling")[model][entry], data("nhanes2_completed")
    tables = []
    for _, t in list(rows.groupby(rows.columns[0]))[: expected["m"]]:
        columns = [t.age == "40-59", t.age == "60-99", t.bmi] if model == "linear" else [t.bmi, t.chl]
        y = t.chl if model == "linear" else t.hyp == "yes"
        tables.append((np.column_stack([np.ones(25), *columns]), Response(y.to_numpy(float))))
    name, null = ("gaussian", [0, 3]) if model == "linear" else ("binomial", [0])
    own, at_pooled, fits = likelihood_ratios(family(name), tables, null)
    q, u = [fit.params[1:3] for fit in fits], [fit.covariance[1:3, 1:3] for fit in fits]
    ours = {
        "D1_large_sample": d1(q, u),
        "D1_reiter_df": d1(q, u, fits[0].df_residual),
        "D2_wald": d2([2 * wald(*fit).statistic for fit in zip(q, u, strict=True)], 2),
        "D2_likelihood": d2(own, 2),
        "D3": d3(own, at_pooled, 2),
    }
    for key in set(expected) - {"m", "D3_mice"}:
        theirs = [expected[key][figure] for figure in ("F", "df1", "df2", "p", "riv")]
        assert list(vars(ours[key]).values())[1:] == pytest.approx(theirs, rel=1e-6), key


def test_identical_tables_give_the_ordinary_tests():
    x, names, response = sample("gaussian", 30)
    fit, theirs = family("gaussian").fit(x, names, response), sm.OLS(response.y, x).fit()
    q, u = fit.params[1:], fit.covariance[1:, 1:]
    for test in (wald(q, u, 27), d1([q] * 3, [u] * 3, 27), d1([q] * 7, [u] * 7, 27)):
        assert (test.statistic, test.df2, test.p_value) == pytest.approx((theirs.fvalue, 27, theirs.f_pvalue))
    assert d2([4.1] * 3, 2).p_value == pytest.approx(stats.chi2.sf(4.1, 2))


def test_d3_keeps_the_offset_and_the_weights():
    x, _, response = sample("poisson", 60)
    rng = np.random.default_rng(0)
    response = replace(response, offset=rng.normal(size=60), weights=rng.uniform(0.5, 2, 60))
    test = d3(*likelihood_ratios(family("poisson"), [(x, response)] * 3, [0, 1])[:2], 1)
    small, full = (
        sm.GLM(response.y, rows, sm.families.Poisson(), response.offset, var_weights=response.weights).fit().deviance
        for rows in (x[:, :2], x)
    )
    assert (test.statistic, test.riv, test.df2) == pytest.approx((small - full, 0, np.inf))
    assert test.p_value == pytest.approx(stats.chi2.sf(small - full, 1))


def test_one_term_gets_the_scalar_test():
    q, u = [1, 2, 1.5, 3, 2.5, 2], [1, 2, 1, 2, 1, 2]
    test, pooled = d1(q, u, 27), pool(q, u, 27)
    assert (test.df2, test.p_value) == pytest.approx((pooled.df[0], pooled.p_value[0]))


@given(st.integers(0, 999), st.integers(2, 12), st.integers(2, 5), st.sampled_from([0.01, 0.5, 5]))
def test_degrees_of_freedom_stay_valid_in_small_samples(seed, m, k, spread):
    q, u = np.random.default_rng(seed).normal(0, spread, (m, k)), np.ones((m, k))
    for complete in (1, 2, 3, 5, 6, 7, 8, 12, 20, 100, 10**6):
        test = d1(q, u, complete)
        assert 0 < test.df2 <= complete
        assert 0 <= test.p_value <= 1
    assert d1(q, u, 1e30).df2 == pytest.approx(d1(q, u).df2)


def test_chance_cannot_make_a_statistic_negative():
    assert (d2([0, 9, 0.1], 3).statistic, d2([0, 9, 0.1], 3).p_value) == (0, 1)
    assert (d3([1, 1], [2, 2], 1).riv, d3([1, 1], [-1, -1], 1).statistic) == (0, 0)


def test_what_cannot_be_tested_is_refused():
    with pytest.raises(FitError, match="rank 1"):
        wald([1, 2], np.ones((2, 2)))
    with pytest.raises(DataError, match="at least 2 fits"):
        d2([3], 1)
    with pytest.raises(DataError, match="terms differ"):
        family("cox").average([family(name).fit(*sample(name)) for name in ("cox", "weibull")])


@pytest.mark.parametrize("name", REGRESSIONS)
def test_an_average_predicts_like_its_parts(name):
    model, (x, _, response) = family(name), sample(name, seed=9)
    fits = [model.fit(*sample(name, 3000, seed)) for seed in range(3)]
    mean = model.average(fits)
    each = np.mean([model.predict(x, fit) for fit in fits], axis=0)
    np.testing.assert_allclose(model.predict(x, mean), each, rtol=0.02, atol=1e-12)
    assert np.isfinite(model.row_loglik(x, response, mean)).all()
    assert np.array_equal(model.predict(x, model.average(fits[:1] * 3)), model.predict(x, fits[0]))


def test_baselines_average_as_step_functions():
    fits = [family("cox").fit(np.empty((2, 0)), [], Response(np.array(times))) for times in ([1.0, 3], [2.0, 3])]
    nuisance = family("cox").average(fits).nuisance
    assert nuisance["times"].tolist() == [1, 2, 3]
    np.testing.assert_allclose(nuisance["cumulative_hazard"], [0.25, 0.5, 1.5])
