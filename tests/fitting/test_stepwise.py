"""Stepwise selection: R's steps, and the same choice as fitting every candidate."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import outside
from selection_tables import FAMILIES, FORMULA, analysis, slopes, table


def steps(fits):
    """As R's `step` writes them."""
    return [change.replace("add", "+").replace("drop", "-") for change in fits.path["change"][1:]]


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_hmeq_takes_the_steps_of_r(criterion):
    expected = outside.reference("selection")[f"stepwise_{criterion}"]
    fits = analysis(outside.data("hmeq"), {"kind": "stepwise", "criterion": criterion}, formula="BAD ~ .").fits("it")
    assert steps(fits) == expected["steps"]
    assert set(fits.selection.query("kept != 'neither'")["variable"]) == set(expected["kept"])
    assert fits.estimates[0].statistics["deviance"] == pytest.approx(expected["deviance"], rel=1e-10)
    assert fits.path[criterion].iloc[-1] == pytest.approx(fits.estimates[0].statistics[criterion])


def by_brute_force(data, kind, names, **settings):
    """The steps, and the last fit, when every candidate is fitted by `ml`."""

    def fitted(terms):
        formula = "y ~ " + " + ".join(["1", *(name for name in names if name in terms)])
        return analysis(data, "ml", kind, formula, **settings).fits("it")

    def aic(terms):
        return fitted(terms).estimates[0].statistics["aic"]

    terms, taken = set(), []
    while aic(terms ^ {best := min(names, key=lambda name: aic(terms ^ {name}))}) < aic(terms):
        terms ^= {best}
        taken.append(f"{'+' if best in terms else '-'} {best}")
    return taken, fitted(terms)


@pytest.mark.parametrize("kind", [kind for kind in FAMILIES if kind not in ("tweedie", "negative_binomial")])
def test_the_steps_are_those_of_fitting_every_candidate(kind):
    data = table(kind, seed=1)
    fits = analysis(data, {"kind": "stepwise", "criterion": "aic"}, kind, weights="w", errors="model").fits("it")
    taken, expected = by_brute_force(data, kind, ["a", "b", "c", "g", "noise"], weights="w", errors="model")
    assert steps(fits) == taken
    np.testing.assert_allclose(slopes(fits), slopes(expected).reindex(slopes(fits).index, fill_value=0), atol=1e-8)
    assert fits.path["aic"].iloc[-1] == pytest.approx(expected.estimates[0].statistics["aic"])


def test_a_term_leaves_once_others_explain_it():
    data = table(n=600)
    data["y"] = 1.0 * (data.eval("2 * (a + noise)") > np.random.default_rng(0).logistic(size=600))
    data["proxy"] = data.eval("a + noise + w")
    fits = analysis(data, {"kind": "stepwise", "criterion": "aic"}, formula="y ~ a + noise + proxy").fits("it")
    assert steps(fits) == by_brute_force(data, "binomial", ["a", "noise", "proxy"])[0]
    assert steps(fits)[-1] == "- proxy"


def test_an_outlier_that_hides_a_term_from_the_score_test_does_not_hide_it():
    data = table().assign(wild=lambda d: d["y"] + d["noise"] / 2)
    data.loc[data["y"].idxmax(), "wild"] = 1e4
    assert steps(analysis(data, "stepwise", formula="y ~ a + c + g + wild").fits("it"))[0] == "+ wild"


@pytest.mark.parametrize("kind", ["tweedie", "negative_binomial"])
def test_a_dispersion_is_allowed_for(kind):
    data = table(kind, n=1500)
    fits = analysis(data, "stepwise", kind).fits("it")
    assert sorted(steps(fits)) == ["+ a", "+ b", "+ c", "+ g"]
    if kind == "tweedie":
        assert steps(analysis(data.eval("y = 1e6 * y"), "stepwise", kind).fits("it")) == steps(fits)
    else:
        assert fits.path["bic"].iloc[-1] == pytest.approx(fits.estimates[0].statistics["bic"])


def test_an_interaction_waits_for_its_terms_and_holds_them_in():
    data = table("gaussian").eval("y = y / 10 + 3 * a * noise + 2 * a + noise + 2 * w * years")
    formula = "y ~ a * noise + w * years + bs(b, df=4)"
    taken = steps(analysis(data, "stepwise", "gaussian", formula).fits("it"))
    assert taken.index("+ a:noise") > max(taken.index("+ a"), taken.index("+ noise"))
    fits = analysis(data, {"kind": "stepwise", "keep": ["years:w", "b"]}, "gaussian", formula).fits("it")
    start = fits.path_estimates.query("step == 0")["term"].tolist()
    assert [term for term in start if not term.startswith("bs")] == ["w", "years", "b Is Missing", "w:years"]
    assert len(start) == 8


def test_variables_that_are_blank_together_each_bring_the_indicator():
    data = table("gaussian")
    data["other"] = data["a"].where(data["c"].notna())
    data["y"] += 2 * data["other"].fillna(2)
    fits = analysis(data, "stepwise", "gaussian", "y ~ c + other").fits("it")
    assert steps(fits) == ["+ other"]
    assert fits.selection["kept"].tolist() == ["blank", "both"]


def test_units_and_copies_change_nothing():
    data = table()
    moved = data.assign(a=1e6 + data["a"] / 100, b=-1e9 * data["b"], twin=data["a"], same=1.0)
    before, after = analysis(data, "stepwise"), analysis(moved, "stepwise", formula=FORMULA + " + twin + same")
    assert [step.replace("twin", "a") for step in steps(after.fits("it"))] == steps(before.fits("it"))
    scores = before.scorer("it").score(data)["prediction"], after.scorer("it").score(moved)["prediction"]
    np.testing.assert_allclose(*scores, rtol=1e-6)


@pytest.mark.parametrize("kind", ["poisson", "cox"])
def test_one_selection_serves_all_imputations(kind):
    result = analysis(table(kind, n=600), "stepwise", kind, variant={"method": "pmm", "m": 3})
    fits = result.fits("it")
    params = np.array([estimate.params for estimate in fits.estimates])
    assert (params != 0).tolist() == [(params[0] != 0).tolist()] * 3
    assert "+ b" in steps(fits) and "+ noise" not in steps(fits) and len(set(params[:, 1])) == 3
    # One fit to the stack does a little worse than a fit to each table, and counts the rows once.
    assert 0 < fits.path["bic"].iloc[-1] - result.glance()["bic"][0] < 3


def test_a_level_with_no_events_scores_as_under_ml():
    data = table()
    data.loc[data.index[data["y"] == 0][:12], "g"] = "z"
    chosen, whole = analysis(data, "stepwise", formula="y ~ c + g + noise"), analysis(data, "ml", formula="y ~ c + g")
    assert chosen.fits("it").estimates[0].separated == ("g[z]",)
    np.testing.assert_allclose(*(each.scorer("it").score(data)["prediction"] for each in (chosen, whole)), atol=0.01)
    assert chosen.scorer("it").score(data)["prediction"].min() > 0.01


def test_a_term_that_gives_the_outcome_away_is_named_and_left_out():
    fits = analysis(table().eval("leak = y + noise / 100"), "stepwise", formula=FORMULA + " + leak").fits("it")
    assert steps(fits) == steps(analysis(table(), "stepwise").fits("it"))
    assert [event.message[:18] for event in fits.events if event.warns] == ["'leak' is left out"]


def test_chance_does_not_fill_a_model_with_more_columns_than_rows():
    data = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(60, 150))).add_prefix("x").eval("y = 2 * x7 - 2 * x9 + x0")
    )
    fits = analysis(data, "stepwise", "gaussian", "y ~ . - x0").fits("it")
    assert sorted(steps(fits)) == ["+ x7", "+ x9"]


@pytest.mark.parametrize("kind", ["binomial", "cox"])
def test_the_search_ends_before_the_terms_together_separate_the_outcome(kind):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 35))).add_prefix("x").assign(w=rng.uniform(1, 2, 40))
    data = (
        data.assign(y=rng.permutation(40) + 1, event=np.arange(40) < 6) if kind == "cox" else data.assign(y=[0, 1] * 20)
    )
    fits = analysis(data, {"kind": "stepwise", "criterion": "aic"}, kind, "y ~ .", weights="w", errors="model").fits(
        "it"
    )
    assert [event.message[:22] for event in fits.events] == ["The search ends before"]
    assert not fits.estimates[0].undetermined


def test_a_step_is_taken_back_if_one_completed_table_is_separated_by_it():
    data = table(n=40).assign(y=lambda d: 1.0 * (d["a"] > 0), b=lambda d: d["a"].mask(d.index < 2))
    result = analysis(data, "stepwise", formula="y ~ b", variant={"method": "pmm", "m": 2})
    fitter = result._walk.fitter(result._variant("it"))
    fills = {"b": np.outer([1, -1], data["a"][:2])}
    fits = replace(fitter, imputed=replace(fitter.imputed, fills=fills)).fit()
    assert steps(fits) == [] and "'add b' is taken back" in fits.events[-1].message
