"""Each check on a run fails where it should and passes where it should, and the verdict follows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gapfit
from gapfit.errors import FitError
from gapfit.imputation import method_named
from gapfit.imputation.diagnostics import r_hat
from gapfit.imputation.verdict import judged

SELF_CHECKED = ["chained", "regression", "pmm", "cart", "mcmc", "em", "fiml"]


def sound(rows=600, seed=0, holes=("x", "z")):
    """Normal and linear, with a quarter of some columns missing completely at random."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.standard_normal((3, rows))
    frame = pd.DataFrame({"y": x + z + 2 * noise, "x": x, "z": z})
    return frame.assign(**{name: frame[name].mask(rng.random(rows) < 0.25) for name in holes})


def run(frame, method="chained", formula="y ~ x + z", settings=None, **options):
    """The checks by name, and the verdict."""
    options = {"m": 3} | options if method_named(method).multiple else options
    analysis = gapfit.analyze(frame, formula, variants={method: options}, **settings or {})
    checks = (*analysis.imputations(method).checks, *analysis.fits(method).checks)
    return {check.name: check for check in checks}, analysis.glance()["inference"].item()


def assert_failed(check, *words):
    assert check.judged and not check.passed
    assert all(each in check.message for each in words), check.message


def assert_not_judged(check, *words):
    assert not check.judged and not check.passed
    assert all(each in check.message for each in ("Not judged", *words)), check.message


def test_r_hat_by_hand():
    chains = np.array([[9.0, 9, 9, 1, 2, 3], [9, 9, 9, 3, 4, 5]])
    assert r_hat(chains)[0] == pytest.approx(np.sqrt(2 / 3 + 2 / 1))


@pytest.mark.parametrize("m", range(2, 10))
def test_chains_have_not_settled_at_an_r_hat_of_10(m):
    imputations = gapfit.impute(sound(), "regression", m=m, iterations=10)

    def judge(apart):
        """The last five sweeps have variance 1 within each chain, and the chains' means `apart` squared."""
        offsets = (np.arange(m) - (m - 1) / 2) / np.arange(m).std(ddof=1)
        means = apart * offsets[:, None] + np.tile([0, 1, 0, -1, 0], 2) * np.sqrt(2)
        traces = imputations.traces.assign(mean=np.tile(means.ravel(), 2))
        result = judged(imputations.problem, method_named("regression"), replace(imputations.imputed, traces=traces))
        return next(check for check in result.checks if check.name == "chains_settled"), result.downgrade

    check, downgrade = judge(apart=np.sqrt(10**2 - 0.8))
    assert check.metrics["largest_r_hat"] == pytest.approx(10)
    assert_failed(check, "'x'", "'z'", "`iterations`")
    assert downgrade.inference == "doubtful" and check.message in downgrade.reason
    assert judge(apart=0.5)[0].passed


@pytest.mark.parametrize("method", ["chained", "regression"])
def test_too_few_iterations_fail_and_enough_pass(method):
    frame = sound(2000, holes=())
    frame.loc[:900, "x"] = frame.loc[1100:, "z"] = np.nan
    checks, verdict = run(frame, method, iterations=5)
    assert_failed(checks["chains_settled"], "Set `iterations` to at least")
    assert verdict == "doubtful"
    assert run(frame, method, iterations=60)[0]["chains_settled"].passed


def test_chains_that_agree_but_still_drift_have_not_settled():
    rng = np.random.default_rng(0)
    y = rng.standard_normal(2000)
    a = y + 0.3 * rng.standard_normal(2000)
    slow = pd.DataFrame({"y": y, "a": a, "b": a + 0.02 * rng.standard_normal(2000)})
    slow.loc[slow["y"] > -1, ["a", "b"]] = np.nan
    first, second = slow["y"].nsmallest(2).index
    slow.loc[first, "a"] = slow.loc[second, "b"] = np.nan
    assert_failed(gapfit.impute(slow, "regression").checks[0], "have not settled")


@pytest.mark.parametrize("options", [{"m": 1}, {"m": 5, "iterations": 3}])
def test_one_chain_or_short_ones_are_not_judged(options):
    assert_not_judged(gapfit.impute(sound(), "regression", **options).checks[0], "chains")


def ozone():
    rng = np.random.default_rng(0)
    heat, wind, noise = rng.standard_normal((3, 1000))
    level = 30 * np.exp(0.5 * heat - 0.3 * wind + 0.5 * noise)
    return pd.DataFrame({"y": heat, "x": wind, "z": np.where(rng.random(1000) < 0.3, np.nan, level)})


@pytest.mark.parametrize("method", ["regression", "mcmc"])
def test_negative_fills_of_an_amount_are_impossible(method):
    checks, verdict = run(ozone(), method)
    assert_failed(checks["fills_plausible"], "'z'", "impossible", "`min`")
    assert verdict == "doubtful"


@pytest.mark.parametrize(("method", "settings"), [("chained", {}), ("regression", {"columns": {"z": {"min": 0}}})])
def test_either_remedy_makes_them_plausible(method, settings):
    assert run(ozone(), method, settings=settings)[0]["fills_plausible"].passed


def test_fills_far_from_the_observed_values_are_pointed_out():
    assert_failed(run(sound(), delta={"z": 2})[0]["fills_plausible"], "'z'", "standard deviation")


def confusing(rows=8000):
    """z follows the square of x, and is nearly always a hole where the outcome is high. w has a few harmless holes."""
    rng = np.random.default_rng(0)
    x, z, w, noise = rng.standard_normal((4, rows))
    y = x + (z := z + x * x) + w + noise
    blank = rng.random(rows) < expit(1.5 * (y - y.mean()) / y.std())
    return pd.DataFrame(
        {"y": y, "x": x, "z": np.where(blank, np.nan, z), "w": np.where(rng.random(rows) < 0.05, np.nan, w)}
    )


@pytest.mark.parametrize("method", SELF_CHECKED)
def test_biased_fills_are_found_and_the_term_and_column_named(method):
    options = {"chained": {"compatible": False}, "cart": {"donors": 100}}.get(method, {})
    checks, verdict = run(confusing(), method, "y ~ w + x + z", **options)
    assert_failed(checks["fills_unbiased"])
    assert checks["fills_unbiased"].message.startswith(
        tuple(f"The fills of 'z' bias {t!r}" for t in ("x", "z", "Intercept"))
    )
    assert verdict == "doubtful"


@pytest.mark.parametrize("method", SELF_CHECKED)
def test_a_sound_run_passes_every_check_but_for_a_rare_false_alarm(method):
    runs = [run(sound(seed=seed), method) for seed in range(4)]
    assert sum(checks["fills_unbiased"].passed and verdict == "valid" for checks, verdict in runs) >= 3


def test_the_self_check_has_the_sign_and_about_the_size_of_the_true_bias():
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, 30_000))
    y = x + z + 0.6 * x * z + noise
    frame = pd.DataFrame({"y": y, "x": x, "z": np.where(rng.random(30_000) < expit(x - 1), np.nan, z)})
    analysis = gapfit.analyze(frame, "y ~ x + z", variants={"regression": {"m": 3}})
    bias = analysis.tidy().set_index("term")["estimate"]["z"] - 1
    found = analysis.imputations("regression").diagnostics["self_check"].set_index("term").loc["z"]
    assert abs(bias) > 5 * found["std_error"] and found["bias"] == pytest.approx(bias, rel=0.4)


@pytest.mark.parametrize("method", SELF_CHECKED)
def test_a_tail_that_the_holes_hide_is_never_passed(method):
    """Three quarters of the rows are holes that are like no observed row."""
    frame = sound(3000, holes=())
    checks, verdict = run(frame.assign(z=frame["z"].mask(frame["x"] > frame["x"].quantile(0.25))), method)
    assert not checks["fills_unbiased"].passed and "'z'" in checks["fills_unbiased"].message
    assert verdict == "doubtful"
    if method == "regression":  # whose model is right here, so that there is no bias to find
        assert_not_judged(checks["fills_unbiased"], "extrapolation")


def test_a_self_check_that_could_not_be_made_is_not_judged():
    imputations = gapfit.impute(sound(), m=2)
    result = judged(imputations.problem, method_named("chained"), imputations.imputed)
    assert_not_judged(next(check for check in result.checks if check.name == "fills_unbiased"))
    assert result.downgrade.inference == "doubtful"


@pytest.mark.parametrize("method", ["chained", "pmm", "fiml"])
def test_five_observed_values_are_too_few(method):
    frame = sound(500, holes=())
    checks, verdict = run(frame.assign(z=frame["z"].where(frame.index < 5)), method)
    assert_failed(checks["enough_observed"], "'z' is observed in 5 rows")
    assert verdict == "doubtful"
    assert run(frame.assign(z=frame["z"].where(frame.index < 100)), method)[0]["enough_observed"].passed


def overlapping(rows):
    frame = sound(400, holes=())
    return frame.assign(x=frame["x"].where(frame.index < 200 + rows), z=frame["z"].where(frame.index >= 200))


def test_four_rows_are_too_few_to_relate_two_columns():
    checks, verdict = run(overlapping(4), iterations=5)
    assert_failed(checks["enough_observed"], "'x'", "'z'", "together in 4 rows")
    assert verdict == "doubtful"


@pytest.mark.parametrize("method", ["chained", "regression", "pmm", "cart", "mcmc"])
def test_columns_that_are_never_observed_together_are_refused(method):
    with pytest.raises(FitError, match=r"'x'.*'z' are never observed together.*not identified"):
        run(overlapping(0), method)


@pytest.mark.parametrize("method", ["em", "fiml"])
def test_a_likelihood_gives_them_no_estimate(method):
    checks, verdict = run(overlapping(0), method)
    assert_failed(checks["every_term_estimated"], "'x'", "'z'", "never observed together")
    assert verdict != "valid"


def test_they_are_not_refused_if_the_model_has_only_one():
    assert run(overlapping(0), formula="y ~ x")[0]["fitted"].passed


@pytest.mark.parametrize("method", ["pmm", "mcmc"])
def test_clustered_rows_are_doubtful_unless_nothing_is_missing(method):
    shop, settings = np.arange(600) // 20, {"cluster": "shop"}
    analysis = gapfit.analyze(sound().assign(shop=shop), "y ~ x + z", variants={method: {"m": 2}}, **settings)
    assert analysis.glance()["inference"].item() == "doubtful" and "'shop'" in analysis.glance()["summary"].item()
    assert run(sound(holes=()).assign(shop=shop), method, settings=settings)[1] == "valid"


@pytest.mark.parametrize(
    ("m", "share", "passed", "asks"), [(3, 0.6, False, True), (20, 0.5, True, True), (20, 0.25, True, False)]
)
def test_more_imputations_are_asked_for_only_above_the_5_percent(m, share, passed, asks):
    """The spread of the fits is set by hand, so that `share` of the variance is due to the holes."""
    spread = np.sqrt(share / (1 - share) / (1 + 1 / m))
    estimates = iter(spread * (np.arange(m) - (m - 1) / 2) / np.arange(m).std(ddof=1))
    analysis = gapfit.analyze(sound(), analysis=lambda _: ({"a": next(estimates)}, [1.0]), variants={"pmm": {"m": m}})
    check = next(check for check in analysis.fits("pmm").checks if check.name == "enough_imputations")
    assert f"by about {share / np.sqrt(2 * (m - 1)):.0%}" in check.message
    assert (check.passed, "use m:" in check.message) == (passed, asks)
