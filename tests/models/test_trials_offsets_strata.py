"""`trials`, `offset()` and `strata()`, each against a model that must give the same answer, and against R."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gapfit
from gapfit.errors import CheckError, GapfitWarning, StudyError
from gapfit.evaluation.comparison import row_losses
from gapfit.scoring import to_sql
from outside import data, reference

GROUPED = {"family": "binomial", "trials": "size"}
COX = {"family": "cox", "event": "seen"}


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 200
    x, z, size, site = rng.normal(size=n), rng.uniform(0.5, 2, n), rng.poisson(4, n), rng.choice([*"abc"], n)
    time = np.ceil(10 * rng.weibull(1.5, n) * np.exp(-0.5 * x + 1.0 * (site == "a")))
    frame = pd.DataFrame({"x": x, "z": z, "size": size, "site": site, "time": time, "seen": rng.random(n) < 0.7})
    y = x + z + rng.normal(size=n) + (site == "a")
    return frame.assign(events=rng.binomial(size, expit(x - 0.5)), count=rng.poisson(z * np.exp(x / 2)), y=y)


def analyze(frame, formula, variant="informative", **keys):
    return gapfit.analyze(frame, formula, variants=[variant], **keys)


def assert_same_fit(left, right, rtol=1e-6):
    np.testing.assert_allclose(*(each.tidy()[["estimate", "std_error"]] for each in (left, right)), rtol)


def one_row_for_each_trial(frame):
    long = frame.loc[frame.index.repeat(frame["size"])]
    return long.assign(events=1 * (long.groupby(level=0).cumcount() < long["events"])).reset_index(drop=True)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("terms", ["x + offset(log(z))", "x + (1 | site)"])
def test_trials_are_so_many_rows(rows, link, terms):
    frame, keys = rows.assign(site=rows.index % 20), {"family": "binomial", "link": link}
    grouped = analyze(frame, f"events ~ {terms}", trials="size", **keys)
    assert_same_fit(grouped, long := analyze(one_row_for_each_trial(frame), f"events ~ {terms}", **keys), 1e-4)
    np.testing.assert_allclose(*(each.scorer().predict(frame.drop(columns="size")) for each in (grouped, long)), 1e-4)
    assert f"'size' is 0 in {(frame['size'] == 0).sum()} rows" in " ".join(grouped.events()["message"])


def test_a_scorecard_and_the_held_out_figures_count_trials(rows):
    keys = {"variant": "scorecard", "family": "binomial", "comparison": {"holdout": "z > 1.5"}}
    both = (
        analyze(rows, "events ~ x", trials="size", **keys),
        analyze(one_row_for_each_trial(rows), "events ~ x", **keys),
    )
    pd.testing.assert_frame_equal(*(each.scorer("scorecard").points_table() for each in both))
    np.testing.assert_allclose(*(each.comparison().tidy()["value"] for each in both), 1e-6)


def test_cbpp_is_fitted_as_in_r():
    cbpp, in_r = data("cbpp"), reference("effects")["grouped_binomial"]
    plain = analyze(cbpp, "incidence ~ C(period)", **GROUPED)
    expected = np.transpose([[*in_r["coef"].values()], [*in_r["se"].values()]])
    np.testing.assert_allclose(plain.tidy()[["estimate", "std_error"]], expected, 1e-5)
    assert plain.fits("informative").estimates[0].statistics["deviance"] == pytest.approx(in_r["deviance"])
    assert "overdispersion" in set(plain.events()["kind"])
    mixed, in_r = analyze(cbpp, "incidence ~ C(period) + (1 | herd)", **GROUPED), reference("mixed")["grouped_binomial"]
    found = mixed.tidy()
    np.testing.assert_allclose(found["estimate"], [*in_r["coef"].values(), *in_r["variance_terms"].values()], 1e-3)
    np.testing.assert_allclose(found["std_error"][:4], [*in_r["se"].values()], 0.02)  # lme4 differences its Hessian
    assert mixed.fits("informative").estimates[0].statistics["loglik"] == pytest.approx(in_r["loglik"], abs=1e-3)
    assert "overdispersion" not in set(mixed.events()["kind"])


def test_a_filled_count_is_among_its_trials(rows):
    frame = rows.assign(events=rows["events"].mask(rows.index % 4 == 0))
    filled = gapfit.impute(frame, formula="events ~ x", m=2, **GROUPED).complete(1)[::4]
    assert filled["events"].between(0, filled["size"]).all() and not (filled["events"] % 1).any()
    assert np.corrcoef(filled["events"], filled["size"] * expit(filled["x"] - 0.5))[0, 1] > 0.6


@pytest.mark.parametrize("model", ["trials", "offset", "strata"])
def test_chained_fills_recover_the_slope_and_the_others_say_that_they_cannot(model):
    """Rows with high outcomes lose their x, and what an outcome says of x depends on the trials, offset or stratum."""
    rng, n = np.random.default_rng(0), 600
    x, known = rng.normal(size=(2, n))
    size, site = np.ceil(np.exp(3 + known)), known + x > 0
    formula, keys, y, telling = {
        "trials": ("y ~ x", GROUPED, events := rng.binomial(size.astype(int), expit(x - 2)), events / size),
        "offset": ("y ~ x + offset(known)", {"family": "poisson"}, count := rng.poisson(np.exp(x + known)), count),
        "strata": ("y ~ x + strata(site)", COX, time := (rng.exponential(np.exp(-x))) ** (0.3 + 2 * site), time),
    }[model]
    blank = rng.random(n) < 0.7 * pd.Series(telling).rank(pct=True)
    frame = pd.DataFrame(
        {"y": y, "x": np.where(blank, np.nan, x), "size": size, "site": site, "known": known, "seen": 1}
    )
    analysis = gapfit.analyze(frame, formula, variants={"chained": {"m": 5}, "mcmc": {"m": 2}, "pmm": {"m": 2}}, **keys)
    slope = analysis.tidy().set_index(["variant", "term"]).loc["chained", "x"]
    assert abs(slope["estimate"] - 1) < 2.5 * slope["std_error"]
    assert analysis.fits("mcmc").inference == analysis.fits("pmm").inference == "biased"


def test_fills_that_were_made_without_an_offset_say_so(rows):
    imputations = gapfit.impute(rows.assign(x=rows["x"].mask(rows.index < 9)), "regression", formula="y ~ x", m=2)
    with pytest.warns(GapfitWarning, match=r"do not allow for offset\(z\)"):
        gapfit.analyze(imputations, "y ~ x + offset(z)")


@pytest.mark.parametrize("variant", ["informative", "stepwise", "lasso", "tree"])
def test_an_offset_is_an_exposure_or_a_known_part_of_the_outcome(rows, variant):
    def scores(formula, frame=rows, **keys):
        return analyze(frame, formula, variant, **keys).scorer(variant).predict(rows)

    as_exposure = scores("count ~ x", family="poisson", exposure="z")
    np.testing.assert_allclose(scores("count ~ x + offset(log(z))", family="poisson"), as_exposure, 1e-6)
    np.testing.assert_allclose(scores("y ~ x + offset(z)"), scores("y - z ~ x") + rows["z"], 1e-6)


def test_an_offset_has_no_part_in_the_weights_as_an_exposure_has(rows):
    frame = rows.assign(cost=rows["count"] + 1.0)
    assert_same_fit(
        analyze(frame, "cost ~ x + offset(log(z))", family="gamma"), analyze(frame, "cost / z ~ x", family="gamma")
    )


def test_an_offset_is_scored_explained_and_written_as_sql(rows):
    scorer = analyze(rows[["count", "x", "z", "y"]], "count ~ . + offset(log(z / exp(y)))", family="poisson").scorer()
    new = pd.DataFrame({"x": [np.nan, 0.0, 1.0, 1.0], "z": [1.5, 2.0, np.nan, 0.0], "y": [0.0, 2.0, 0.0, 0.0]})
    scores = scorer.score(new, reasons=1)
    assert scorer.predictors == ("x",) and scores["reason_1"][0] == "y is 0"
    assert scores["prediction"].isna().tolist() == scores["flags"].str.contains("no score").tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(np.exp(scorer.contributions(new).sum(axis=1, skipna=False)), scores["prediction"])
    in_sql = np.array(duckdb.from_df(new).project(to_sql(scorer)).fetchall(), float)[:, 0]
    np.testing.assert_allclose(in_sql, scores["prediction"])


def test_strata_and_offsets_are_those_of_statsmodels(rows):
    from statsmodels.duration.hazard_regression import PHReg

    found = analyze(rows, "time ~ x + y + strata(site, cut(size, [3])) + offset(log(z))", **COX).tidy()
    strata = rows["site"] + (rows["size"] > 3).astype(str)
    theirs = PHReg(
        rows["time"], rows[["x", "y"]], 1 * rows["seen"], strata=strata, offset=np.log(rows["z"]), ties="efron"
    ).fit()
    np.testing.assert_allclose(found[["estimate", "std_error"]], np.c_[theirs.params, theirs.bse], 1e-6)


def test_each_stratum_is_judged_by_its_own_baseline_and_a_new_one_by_that_of_all(rows):
    frame = rows.assign(seen=rows["seen"] & (rows["site"] != "c"), old=rows["site"] == "a")
    columns = {"high": {"derived": "cut(z, [1])"}}
    analysis = analyze(frame, "time ~ x + old + strata(site, high)", columns=columns, **COX)
    assert "does not vary within strata" in analysis.events()["message"][0]
    scorer, of_b = analysis.scorer(), frame["site"] == "b"
    assert "site" not in scorer.inputs
    losses = row_losses(scorer, frame, analysis.study)
    np.testing.assert_allclose(row_losses(scorer, frame[of_b], analysis.study), losses[of_b])
    unseen = row_losses(scorer, frame.assign(site="new"), analysis.study)
    assert not np.isclose(losses, unseen)[of_b].any()
    assert np.isfinite([losses, unseen]).all() and losses.mean() < unseen.mean()


@pytest.mark.parametrize(
    ("formula", "keys", "change", "message"),
    [
        ("events ~ x", GROUPED, {"events": 9}, "'events' is above 'size' in 1 row"),
        ("events ~ x", GROUPED, {"events": 0.5}, "not a count"),
        ("events ~ x", GROUPED, {"size": np.nan}, "needs its number of trials"),
        ("y ~ x + offset(z)", {}, {"z": np.nan}, r"offset\(z\) is blank or not finite in 1 row \(data row 1\)"),
        ("y ~ x + offset(log(z))", {}, {"z": 0.0}, "not finite in 1 row"),
        ("time ~ x + strata(size)", COX, {"size": np.nan}, "needs its stratum"),
    ],
)
def test_rows_that_cannot_be_modelled_fail_a_check(rows, formula, keys, change, message):
    frame = rows.assign(**{name: rows[name].mask(rows.index == 0, value) for name, value in change.items()})
    with pytest.raises(CheckError, match=message):
        analyze(frame, formula, **keys).tidy()


@pytest.mark.parametrize(
    ("formula", "keys", "message"),
    [
        ("y ~ x", {"trials": "size"}, "no use for `trials"),
        ("y ~ x", GROUPED | {"weights": "z"}, "cannot take `weights"),
        ("y ~ x", GROUPED | {"variants": {"chained": {"delta": {"y": 1}}}}, "takes no options"),
        ("y ~ x + strata(site)", {}, r"takes no strata\(\)"),
        ("y ~ x:strata(site)", COX, "term of its own"),
        ("y ~ strata(site)", COX, "nothing to estimate"),
        ("y ~ x + offset(z)", {"family": "ordinal"}, r"takes no offset\(\)"),
        ("y ~ x + offset(z)", {"variants": ["fiml"]}, "subtract from the outcome"),
        ("y ~ x + offset(y)", {}, "cannot also be"),
    ],
)
def test_what_has_no_meaning_is_refused_before_any_data(formula, keys, message):
    with pytest.raises(StudyError, match=message):
        gapfit.load_study({"formula": formula, **keys})
