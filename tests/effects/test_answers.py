"""Contrasts, means and predictions, against emmeans, statsmodels and the delta method done by brute force."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapfit
from gapfit.errors import StudyError
from gapfit.imputation import METHODS, Imputed, Method, MultipleOptions
from outside import data, reference

FIGURES = ["estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "fmi"]
FAMILIES = {
    "probit": ("event", {"family": "binomial", "link": "probit"}),
    "poisson": ("count", {"family": "poisson", "exposure": "years", "weights": "z"}),
    "inverse": ("time", {"family": "gamma", "link": "inverse"}),
    "ordinal": ("grade", {"family": "ordinal", "columns": {"grade": {"type": "ordered", "levels": list("lmn")}}}),
    "multinomial": ("grade", {"family": "multinomial"}),
    "cox": ("time", {"family": "cox", "event": "event"}),
    "strata": ("time", {"family": "cox", "event": "event"}),
    "offset": ("count", {"family": "poisson", "exposure": "years"}),
    "trials": ("event", {"family": "binomial", "trials": "size"}),
    "weibull": ("time", {"family": "weibull", "event": "event"}),
}


def fitted(table, formula, variant="informative", **settings):
    return gapfit.analyze(table, formula, variants=[variant] if isinstance(variant, str) else variant, **settings)


def test_means_and_differences_match_emmeans_on_mices_imputations(monkeypatch):
    original, completed, known = data("nhanes2"), data("nhanes2_completed"), reference("effects")["pooled"]
    tables = [table for _, table in completed.groupby(completed.columns[0])]

    def of_mice(job, options):
        holes = {name: original[name].isna().to_numpy() for name in job.problem.incomplete}
        return Imputed(10, {name: np.array([t[name][rows] for t in tables], float) for name, rows in holes.items()})

    monkeypatch.setitem(METHODS, "mice", Method("R's own fills.", "biased", MultipleOptions, of_mice))
    analysis = fitted(original, known["model"], {"mice": {"m": 10, "keep_missing_outcomes": True}})
    written = ["age[20-39] - age[40-59]", "age[20-39] - age[60-99]", "age[40-59] - age[60-99]"]
    for found, name in (
        (analysis.means("age", at={"bmi": 26}), "means_at_bmi_26"),
        (analysis.predict(pd.DataFrame({"age": list(known["means_at_bmi_26"]), "bmi": 26})), "means_at_bmi_26"),
        (analysis.contrast(*written), "differences"),
        (analysis.means("age", differences=True), "differences"),
    ):
        assert list(found)[:8] == ["term", *FIGURES]
        np.testing.assert_allclose(found[FIGURES[:3]], pd.DataFrame(known[name]).T, rtol=1e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_means_and_predictions_follow_the_delta_method(holed, name):
    outcome, options = FAMILIES[name]
    more = {"inverse": "", "strata": " + strata(site)", "offset": " + ns(z, df=2) + offset(log(z))"}
    holed = holed.assign(size=1 + np.arange(300) % 4)
    analysis = fitted(holed, f"{outcome} ~ g + x" + more.get(name, " + g:log(z)"), **options)
    scorer, (estimate,) = analysis.scorer("informative"), analysis.fits("informative").estimates
    weights = holed.get(options.get("weights") or options.get("trials"))

    def check(found, of_scorer):
        steps = 1e-5 * np.eye(len(estimate.params))
        up, down = ([of_scorer(replace(scorer, params=estimate.params + s)) for s in way] for way in (steps, -steps))
        gradient = (np.array(up) - down) / 2e-5
        np.testing.assert_allclose(found["estimate"], of_scorer(scorer), rtol=1e-9)
        errors = np.sqrt((gradient * (estimate.covariance @ gradient)).sum(axis=0))
        np.testing.assert_allclose(found["std_error"], errors, rtol=1e-6)
        assert (found["conf_low"] > 0).all()
        assert (found["conf_high"] < (1 if outcome in ("event", "grade") else np.inf)).all()

    for column, values in (("g", ["a", "c", None]), ("x", [0.5, None]), *[("z", [1.5, 2.5])] * (name == "offset")):
        tables = [scorer.encode(holed.assign(**{column: value})) for value in values]
        found = analysis.means(at={column: values})
        check(found, lambda s, tables=tables: np.ravel([np.average(s.predict(t), 0, weights) for t in tables]))
    rows = scorer.encode(holed[:20])
    check(analysis.predict(holed[:20]), lambda s: s.predict(rows).ravel())


def test_a_prediction_is_pooled_on_the_links_scale_at_the_studys_level(holed):
    analysis = fitted(holed, "event ~ g + x", {"chained": {"m": 3}}, family="binomial", level=0.8)
    each = [analysis.to_statsmodels("chained", i) for i in range(3)]
    row = np.array([1, 1, 0, 3.0])
    odds = gapfit.pool([r.params @ row for r in each], [row @ r.cov_params() @ row for r in each], 296, level=0.8)
    found = analysis.predict(pd.DataFrame({"g": ["b"], "x": 3}, ["mine"])).loc["mine"]
    expected = 1 / (1 + np.exp(-np.r_[odds.estimate, odds.conf_low, odds.conf_high]))
    np.testing.assert_allclose(found[["estimate", "conf_low", "conf_high"]].astype(float), expected, rtol=1e-6)
    assert found["df"] == pytest.approx(odds.df[0], rel=1e-5)
    pd.testing.assert_frame_equal(analysis.contrast("x")[FIGURES], analysis.tidy()[FIGURES][3:].reset_index(drop=True))


@pytest.mark.parametrize("variant", [{"chained": {"m": 5}}, "fiml", "mean", "informative"])
def test_an_interval_covers_what_a_hole_hides(variant):
    rng, n = np.random.default_rng(2), 4000
    z, g = rng.normal(size=n), rng.integers(2, size=n)
    table = pd.DataFrame({"z": z, "g": g, "x": z + rng.gamma(2, size=n)})
    truth = table["x"] + z + 2 * g
    analysis = fitted(table.assign(y=truth + rng.normal(size=n))[:1000], "y ~ x + z + g", variant)
    for hidden in (["x"], ["g"], ["x", "z"]):
        found = analysis.predict(table[1000:].assign(**dict.fromkeys(hidden, np.nan)))
        covered = truth[1000:].between(found["conf_low"], found["conf_high"]).mean()
        assert covered > 0.93  # 0.95, less three errors of a quantile of 1,000 rows
        assert hidden == ["g"] or covered < 0.985  # two points are covered by any interval that reaches them
        assert (found["fmi"] > 0.9).all() and found["note"].str.contains("first-time hole").all()


def test_a_mixed_models_errors_are_those_of_hendersons_equations(whole):
    analysis = fitted(whole.assign(x=whole["x"] + 50), "y ~ x + (1 | site)")
    random = analysis.fits("informative").estimates[0].random
    design = np.c_[np.ones(300), whole["x"] + 50, pd.get_dummies(whole["site"])].astype(float)
    between = random.covariance[0, 0]
    inverse = np.linalg.inv(design.T @ design / random.residual_variance + np.diag([0, 0, *[1 / between] * 10]))
    rows = pd.DataFrame({"x": 50.0, "site": ["A", "new"]})
    found, typical = analysis.predict(rows), analysis.predict(rows[["x"]])
    own, average = np.r_[1, 50, 1, np.zeros(9)], np.r_[1, 50, np.zeros(10)]
    variances = [own @ inverse @ own, average @ inverse @ average + between, average @ inverse @ average]
    np.testing.assert_allclose([*found["std_error"], typical["std_error"][0]], np.sqrt(variances), rtol=1e-6)
    np.testing.assert_allclose(found["estimate"], analysis.scorer("informative").predict(rows))
    # Ten equal groups give their mean nine degrees of freedom, though each term alone has about 290.
    assert analysis.means()["df"][0] == pytest.approx(9, abs=0.05) and analysis.tidy()["df"][:2].min() > 200
    assert analysis.contrast("x")["df"][0] == pytest.approx(analysis.tidy()["df"][1])


def test_only_what_separation_or_an_empty_cell_leaves_open_has_no_estimate(whole):
    table = whole.assign(count=whole["count"].where(whole["g"] != "a", 0))
    analysis = fitted(table, "count ~ g", family="poisson", errors="model")
    totals, means = table.groupby("g")["count"].agg(["sum", "mean"]), analysis.means("g")
    assert means["note"].str.startswith("Separation").tolist() == [True, False, False]
    np.testing.assert_allclose(means["estimate"], [np.nan, *totals["mean"][1:]])
    found = analysis.contrast("g[b] - g[c]", "g[b]")
    np.testing.assert_allclose(found["std_error"], [np.sqrt((1 / totals["sum"][1:]).sum()), np.nan], rtol=1e-6)

    table = whole.assign(high=whole["z"] > 2).query("g != 'a' or high")
    cells = fitted(table, "y ~ g * high").means("g", "high")
    np.testing.assert_allclose(cells["estimate"], [np.nan, *table.groupby(["g", "high"])["y"].mean()])


def test_a_column_is_set_only_where_it_applies(whole):
    table = whole.assign(owns=whole["z"] > 2, debt=whole["x"].where(whole["z"] > 2))
    analysis = fitted(table, "y ~ owns + debt + years", columns={"debt": {"applies_when": "owns"}})
    scorer, owners = analysis.scorer("informative"), table[table["owns"]]
    found = analysis.means(at={"debt": [1, "Not Applicable"]})
    expected = [scorer.predict(rows).mean() for rows in (owners.assign(debt=1), owners.assign(owns=False, debt=None))]
    np.testing.assert_allclose(found["estimate"], expected)
    everyone = table.assign(owns=True, debt=table["debt"].fillna(table["debt"].mean()))
    assert analysis.means("owns")["estimate"][1] == pytest.approx(scorer.predict(everyone).mean())


def test_a_selection_models_means_are_of_every_row(whole):
    table = whole.assign(y=whole["y"].mask(whole["z"] + whole["time"] < 3))
    analysis = fitted(table, "y ~ x", {"heckman": {"selection": "x + z"}})
    assert analysis.means()["estimate"][0] == pytest.approx(analysis.scorer().predict(table).mean())


def test_a_derived_column_can_be_set(whole):
    analysis = fitted(whole, "y ~ rate + I(rate**2)", columns={"rate": {"derived": "z / years"}})
    assert analysis.means(at={"rate": 2.5})["estimate"][0] == pytest.approx(
        analysis.tidy()["estimate"] @ [1, 2.5, 6.25]
    )


@pytest.mark.parametrize("variant", ["lasso", "tree"])
def test_a_fit_without_errors_shows_none(holed, variant):
    analysis = fitted(holed, "time ~ g + x", variant, family="gamma")
    scorer, predicted, mean = analysis.scorer(variant), analysis.predict(holed), analysis.means(at={"x": 2})
    np.testing.assert_allclose(predicted["estimate"], scorer.predict(holed))
    assert mean["estimate"][0] == pytest.approx(scorer.predict(holed.assign(x=2)).mean())
    assert pd.concat([predicted, mean])[FIGURES[1:]].isna().all(axis=None)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.text("a1]-[+*/(=.\\`", min_size=1, max_size=5), min_size=3, max_size=3, unique=True))
def test_any_level_can_be_named_in_a_contrast(levels):
    levels = [f"x{level}" for level in levels]
    table = pd.DataFrame({"g": levels * 2, "y": [1.0, 10, 100, 3, 12, 102]})
    first, second, third = (f"g[{level}]" for level in levels)
    found = fitted(table, "y ~ g").contrast(f"{first} - 2 * ({second} + {third}) / 4 = 1", {third: 1, second: -1})
    np.testing.assert_allclose(found["estimate"], [2 - (11 + 101) / 2 - 1, 90])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda a: a.contrast("g[d] - g[b]"), r"no term 'g\[d\]'"),
        (lambda a: a.contrast("x * x"), "no linear combination"),
        (lambda a: a.contrast("x - x"), "the same whatever"),
        (lambda a: a.contrast("sd(Residual)"), "variance term"),
        (lambda a: a.means("gg"), "no variable 'gg'"),
        (lambda a: a.means("site"), "group_effects"),
        (lambda a: a.means(at={"g": "d"}), "'g' cannot be 'd'"),
        (lambda a: a.means(at={"x": None}), "no effect for a blank in 'x'"),
        (lambda a: a.relativities(), "effects do not multiply"),
    ],
)
def test_what_makes_no_sense_is_refused(whole, ask, message):
    with pytest.raises(StudyError, match=message):
        ask(fitted(whole, "y ~ g + x + (1 | site)"))


def test_a_model_without_coefficients_or_predictions_says_what_it_has(whole):
    with pytest.raises(StudyError, match="no coefficients and so no contrasts"):
        fitted(whole, "y ~ x", "tree").contrast("x")
    with pytest.raises(StudyError, match="predicts no outcome"):
        fitted(whole, "~ x + y + z", family="pca").means("x")
