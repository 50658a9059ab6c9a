import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import gapfit
from gapfit.example import FORMULA, loan_book
from gapfit.profiling.moments import CrossProducts, Feature, tail_probability

NAN = np.nan
ALARMS = ["depends on others", "predicts outcome"]


@pytest.fixture(scope="module")
def loans():
    return loan_book()


@pytest.fixture(scope="module")
def profile(loans):
    return gapfit.profile(loans, FORMULA, family="binomial", key="loan_id")


def test_the_example_holes_are_told_apart(profile):
    table = profile.tidy().set_index("column")
    assert table.loc["debt_to_income", "finding"] == "predicts outcome"
    assert table.loc["income", "finding"] in ALARMS
    assert list(table.loc[["years_employed", "home"], "finding"]) == ["no evidence"] * 2
    assert "No test can show whether a hole depends on the value that it hides" in profile.verdict


def test_group_means_agree_with_pandas(loans, profile):
    for row in profile.predictors.itertuples():
        values = loans[row.predictor].dropna()
        values = values == row.level if row.level else values
        means = values.groupby(loans[row.column].isna()).mean()
        assert (row.when_blank, row.when_observed) == pytest.approx((means[True], means[False]))
        assert row.effect == pytest.approx((means[True] - means[False]) / values.std())
    for row in profile.outcomes.itertuples():
        means = loans["default"].groupby(loans[row.column].isna()).mean()
        assert (row.when_blank, row.when_observed) == pytest.approx((means[True], means[False]))


def test_regressions_agree_with_statsmodels(loans):
    frame = loans[["default", "income", "debt_to_income", "credit_score", "age"]].copy()
    frame.loc[::9, "default"] = NAN
    profile = gapfit.profile(frame, "default ~ .")
    x = frame.drop(columns="default")
    filled = sm.add_constant(x.fillna(x.mean()))
    fit = sm.OLS(x["income"].isna().astype(float), filled.drop(columns="income")).fit()
    assert profile.tidy().set_index("column").loc["income", "r_squared"] == pytest.approx(fit.rsquared_adj)

    frame = frame.dropna(subset="default")
    x = frame.drop(columns="default")
    design = x.fillna(x.mean()).assign(one=1, a=1 * x["income"].isna(), b=1 * x["debt_to_income"].isna())
    slope = sm.OLS(frame["default"], design).fit().params["b"]
    row = profile.outcomes.set_index("column").loc["debt_to_income"]
    assert row["partial_effect"] == pytest.approx(slope / frame["default"].std())


def p_value(values, blank):
    contrasts = CrossProducts.of([Feature("x", values)], blank[None], None).contrasts(0)
    return tail_probability(contrasts.z, contrasts.skew)[0]


@pytest.mark.parametrize(
    ("rows", "holes", "ones"), [(12, 6, 6), (40, 5, 20), (200, 10, 5), (2_000, 5, 5), (2_000, 100, 20), (500, 250, 250)]
)
def test_the_exact_size_against_a_level_is_within_nominal(rows, holes, ones):
    overlaps = np.arange(min(holes, ones) + 1)
    chances, position = stats.hypergeom.pmf(overlaps, rows, ones, holes), np.arange(rows)
    blanks = [(position >= ones - both) & (position < ones - both + holes) for both in overlaps]
    p_values = np.array([p_value(1.0 * (position < ones), blank) for blank in blanks])
    for level in (0.05, 1e-2, 1e-3, 1e-4, 1e-5):
        assert chances[p_values < level].sum() <= level


def test_large_samples_give_the_t_test():
    rng = np.random.default_rng(1)
    blank = rng.random(100_000) < 0.4
    values = rng.normal(size=100_000) + 0.015 * blank
    # The skew allowance is 0.003 here, which moves a p-value by a few percent.
    assert p_value(values, blank) == pytest.approx(stats.ttest_ind(values[blank], values[~blank]).pvalue, rel=0.05)


@pytest.mark.parametrize(("rows", "share"), [(40, 0.3), (600, 0.012), (600, 0.3)])
def test_random_holes_rarely_raise_an_alarm(rows, share):
    rng, repetitions, alarms = np.random.default_rng(2), 100, 0
    for _ in range(repetitions):
        frame = pd.DataFrame(
            {
                "y": rng.gamma(0.1, size=rows),
                "normal": rng.normal(size=rows),
                "skewed": rng.lognormal(0, 2, rows),
                "zeros": rng.poisson(0.03, rows),
                "rare": rng.choice(list("abcd"), rows, p=[0.9, 0.07, 0.02, 0.01]),
            }
        )
        together = rng.random((rows, 1)) < share / 2  # holes may come together and still be completely at random
        frame = frame.mask((rng.random(frame.shape) < share / 2) | (together & (np.arange(5) > 2)))
        alarms += gapfit.profile(frame, "y ~ .").columns["finding"].isin(ALARMS).any()
    assert alarms <= stats.binom.ppf(0.99, repetitions, 0.05)


def test_a_cause_is_named_with_its_direction():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.normal(size=500), "age": rng.normal(size=500), "job": rng.choice(list("abc"), 500)})
    frame["x"] = frame["x"].mask(rng.logistic(size=500) < -1.5 - frame["age"] + 1.5 * (frame["job"] == "b"))
    frame["twin"] = frame["x"] + 1
    verdict = gapfit.profile(frame).columns["verdict"].iloc[0]
    assert all(words in verdict for words in ("'age' is lower", "'job' is 'b'", "together with 'twin'"))


def test_long_exposure_is_not_taken_for_high_risk():
    rng = np.random.default_rng(4)
    years = rng.exponential(size=5_000)
    frame = pd.DataFrame({"claims": rng.poisson(years), "years": years, "x": np.where(years > 1.5, NAN, 1.0)})
    assert gapfit.profile(frame, "claims ~ x").columns["finding"].iloc[-1] == "predicts outcome"
    profile = gapfit.profile(frame, "claims ~ x", family="poisson", exposure="years")
    assert profile.columns["finding"].iloc[-1] == "depends on others"
    blank = frame[years > 1.5]
    assert profile.outcomes["when_blank"].item() == pytest.approx(blank["claims"].sum() / blank["years"].sum())


@pytest.mark.parametrize(("hazard", "censoring", "finding"), [(1, 4, "no evidence"), (1.5, 1, "predicts outcome")])
def test_survival_tells_events_from_censoring(hazard, censoring, finding):
    rng = np.random.default_rng(5)
    blank = rng.random(3_000) < 0.3
    death, leaving = (rng.exponential(np.where(blank, 1 / rate, 1)) for rate in (hazard, censoring))
    frame = pd.DataFrame({"t": np.minimum(death, leaving), "died": death < leaving, "x": np.where(blank, NAN, 1.0)})
    profile = gapfit.profile(frame, "t ~ x", family="cox", event="died")
    assert profile.columns["finding"].iloc[-1] == finding
    assert profile.outcomes["when_blank"].item() == pytest.approx(hazard, rel=0.2)


def test_a_nominal_outcome_names_the_level_that_differs():
    rng = np.random.default_rng(6)
    y = rng.choice([10, 20, 30], 1_000)
    frame = pd.DataFrame({"y": y, "x": np.where(rng.random(1_000) < 0.1 + 0.3 * (y == 20), NAN, 1.0)})
    assert "share with y = 20" in gapfit.profile(frame, "y ~ x", family="multinomial").columns["verdict"].iloc[1]
