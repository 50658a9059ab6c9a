"""Delta shifts, tipping points and `m: auto`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gapfit
from benchmarks import scenarios
from gapfit.errors import FitError, StudyError


@pytest.fixture(scope="module")
def frame():
    return scenarios.several(np.random.default_rng(0), s=8).holed


@pytest.mark.parametrize("method", ["chained", "pmm", "mcmc"])
def test_a_shift_is_in_the_columns_own_units(frame, method):
    plain, moved = (gapfit.impute(frame, method, m=2, delta=delta).complete(1) for delta in ({}, {"z": -0.5}))
    blank = frame["z"].isna()
    pd.testing.assert_series_equal(moved["z"], plain["z"] - 0.5 * blank)
    pd.testing.assert_frame_equal(moved[~blank], plain[~blank])


def visits(rows):
    """Three visits with drop-out. Given all before it, the third rises by 0.7 with the second."""
    rng = np.random.default_rng(0)
    treated, (first, second, third), leaving = np.arange(rows) % 2, rng.standard_normal((3, rows)), rng.random(rows)
    second += 0.5 * first + 0.3 * treated
    third += 0.2 * first + 0.7 * second + 0.3 * treated
    frame = pd.DataFrame({"treated": treated, "first": first, "second": second, "third": third})
    frame.loc[leaving < 0.1 + 0.3 * treated, "second"] = frame.loc[leaving < 0.2 + 0.3 * treated, "third"] = np.nan
    return frame


@pytest.mark.parametrize("method", ["chained", "regression"])
def test_a_shift_moves_a_later_column_by_its_slope(method):
    frame = visits(8000)
    plain, moved = (sum(gapfit.impute(frame, method, m=4, delta=delta)) / 4 for delta in ({}, {"second": 2}))
    change, left = moved - plain, frame["second"].isna()
    assert change["second"][left].mean() == pytest.approx(2)
    assert change["third"][left].mean() == pytest.approx(0.7 * 2, abs=0.12)
    assert (change[~left] == 0).all(axis=None)


@pytest.mark.parametrize("method", ["chained", "regression"])
def test_a_shift_leaves_an_earlier_column_alone(method):
    plain, moved = (gapfit.impute(visits(500), method, m=1, delta=delta).complete(0) for delta in ({}, {"third": 2}))
    pd.testing.assert_series_equal(moved["second"], plain["second"])


@pytest.mark.parametrize("method", ["chained", "regression"])
def test_the_tipping_point_counts_what_a_shift_feeds_into(method):
    """The shifted column is not in the formula, so it can tip the conclusion only through the outcome's fills."""

    def analysis(**options):
        variants = {method: {"m": 10, **options}}
        return gapfit.analyze(visits(1500), "third ~ treated", auxiliary=["first", "second"], variants=variants)

    point = analysis(tipping={"column": "second"}).pooled.tipping.iloc[0]
    assert (point["term"], point["conclusion"], point["becomes"]) == ("treated", "positive", "not significant")
    there = analysis(delta={"second": point["tipping_point"]}).tidy().iloc[1]
    assert abs(there["conf_low"]) < 0.1 * there["std_error"]


def test_a_binary_shift_is_in_log_odds():
    frame = pd.DataFrame({"g": ["no"] * 3000 + ["yes"] * 1000 + [None] * 20_000, "x": 1.0})
    completed = gapfit.impute(frame, m=1, delta={"g": 1.5}).complete(0)
    assert (completed["g"][4000:] == "yes").mean() == pytest.approx(expit(np.log(1 / 3) + 1.5), abs=0.03)


def test_a_shift_stops_at_a_declared_bound_and_says_so(frame):
    imputations = gapfit.impute(frame, m=1, delta={"w": -1}, columns={"w": {"min": 0}})
    assert imputations.complete(0)["w"].min() == 0
    assert "stop at its bound" in imputations.events[-1].message


def test_levels_cannot_be_shifted():
    with pytest.raises(StudyError, match="'z' cannot be shifted"):
        gapfit.impute(scenarios.levels(np.random.default_rng(0), ordered=False).holed, delta={"z": 1})


def test_the_tipping_point_is_where_the_interval_reaches_zero():
    rng = np.random.default_rng(0)
    treated = np.arange(600) % 2
    y = np.where((treated == 1) & (rng.random(600) < 0.4), np.nan, 0.6 * treated + rng.standard_normal(600))
    frame = pd.DataFrame({"y": y, "treated": treated})
    analysis = gapfit.analyze(frame, "y ~ treated", variants={"chained": {"tipping": {"column": "y"}}})
    point = analysis.pooled.tipping.iloc[0]
    assert (point["term"], point["conclusion"], point["becomes"]) == ("treated", "positive", "not significant")
    there = gapfit.analyze(frame, "y ~ treated", variants={"chained": {"delta": {"y": point["tipping_point"]}}})
    assert there.tidy()["p_value"].iloc[1] == pytest.approx(0.05, abs=0.002)


def test_m_auto_adds_to_the_pilot_what_the_rule_asks(frame):
    auto = gapfit.analyze(frame, "y ~ .", variants={"chained": {"m": "auto"}})
    m = auto.glance()["m"].item()
    fixed = gapfit.analyze(frame, "y ~ .", variants={"chained": {"m": m}})
    pd.testing.assert_frame_equal(auto.tidy(), fixed.tidy(), check_exact=True)
    assert 1 + 0.5 * (auto.tidy()["fmi"].max() / 0.05) ** 2 < 1.3 * m
    assert auto.imputations().checks[0].passed


def test_monte_carlo_error_is_the_spread_between_seeds(frame):
    runs = [gapfit.analyze(frame, "y ~ x + z", variants={"chained": {"m": 5}}, seed=seed).tidy() for seed in range(60)]
    spread = np.std([run["estimate"][2] for run in runs])
    assert np.sqrt(np.mean([run["mc_error"][2] ** 2 for run in runs])) == pytest.approx(spread, rel=0.3)


def test_one_imputation_is_never_pooled(frame):
    with pytest.raises(StudyError, match="one imputation cannot be pooled"):
        gapfit.analyze(frame, "y ~ x", variants={"chained": {"m": 1}})


def test_fits_whose_terms_differ_are_never_pooled(frame):
    def renaming(completed):
        return {f"mean {completed['z'].mean():.6f}": 1.0}, [1.0]

    with pytest.raises(FitError, match="their terms differ"):
        gapfit.analyze(frame, analysis=renaming, variants={"chained": {"m": 2}}).tidy()


def test_a_transformed_outcome_is_shifted_on_its_own_scale(frame):
    frame = frame.assign(p=np.exp(frame["y"] / 10).mask(np.arange(1000) % 2 == 0))

    def intercept(**options):
        variants = {"chained": {"m": 2, "keep_missing_outcomes": True, **options}}
        return gapfit.analyze(frame, "log(p) ~ 1", variants=variants).tidy()["estimate"].item()

    assert intercept(delta={"log(p)": 1}) - intercept() == pytest.approx(0.5)
    with pytest.raises(StudyError, match=r"imputed as 'log\(p\)', so shift that"):
        intercept(delta={"p": 1})
