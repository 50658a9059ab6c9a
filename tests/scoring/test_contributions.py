from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax

import gapfit
from gapfit.errors import StudyError
from gapfit.scoring.importance import importance

EVERYTHING = 'x * z + job * grade + flag + home:x + mortgage + income + since + `a "b"` + twin + ratio + log(amount)'
SMALL = "x * z + job"


def scorer_of(frame, formula, variant="informative", **settings):
    options = {"m": 2, "iterations": 2} if variant == "chained" else {}
    return gapfit.analyze(frame, formula, variants={variant: options}, **settings).scorer(variant)


def reasons_of(scorer, rows, count=2):
    return scorer.score(pd.DataFrame(rows), reasons=count).filter(like="reason").to_numpy().tolist()


@pytest.mark.parametrize(
    ("formula", "variant", "settings", "link"),
    [
        (f"y ~ {EVERYTHING}", "informative", {}, np.array),
        (f"y ~ {EVERYTHING}", "listwise", {}, np.array),
        (f"y ~ {EVERYTHING}", "mean", {}, np.array),
        (f"y ~ {SMALL} + mortgage + ratio + I(z * twin)", "chained", {}, np.array),
        ("y ~ 0 + job + bs(z, df=4) + I(x + z + amount + count + twin)", "informative", {}, np.array),
        (f"bad ~ {SMALL}", "informative", {"family": "binomial"}, logit),
        (f"claims ~ {SMALL}", "informative", {"family": "poisson", "exposure": "years"}, np.log),
        (f"cost ~ {SMALL}", "informative", {"family": "cox", "event": "event"}, np.log),
        (f"cost ~ {SMALL}", "informative", {"family": "weibull", "event": "event"}, np.log),
    ],
)
def test_a_row_sums_to_its_prediction_whatever_its_batch(train, new, rules, formula, variant, settings, link):
    scorer, new = scorer_of(train, formula, variant, columns=rules, **settings), new[~(new["x"].abs() == 1e4)]
    found = scorer.contributions(new)
    assert found.columns.tolist() == ["Intercept", *scorer.predictors, *filter(None, [scorer.exposure])]
    np.testing.assert_allclose(found.sum(axis=1, skipna=False), link(scorer.score(new)["prediction"]), atol=1e-9)
    assert found["Intercept"].nunique() == 1
    pd.testing.assert_frame_equal(scorer.contributions(new[::-7]), found[::-7], check_exact=True)


def test_an_interaction_is_split_by_shapleys_rule():
    rows = pd.DataFrame(np.random.default_rng(0).normal(3, 1, (50, 2)), columns=["a", "b"])
    a, b = (rows - rows.mean()).to_numpy().T
    expected = [(2 + rows["b"].mean()) * a + a * b / 2, rows["a"].mean() * b + a * b / 2]
    for formula in ("y ~ a * b", "y ~ a + I(a * b)"):
        scorer = scorer_of(rows.assign(y=2 * rows["a"] + rows["a"] * rows["b"]), formula)
        np.testing.assert_allclose(scorer.contributions(rows)[["a", "b"]].T, expected, atol=1e-9)


@pytest.mark.parametrize("variant", ["informative", "median", "em"])
@pytest.mark.parametrize("formula", ["y ~ x * z * flag + job * x + I(x**2)", "y ~ x + count + I(x * count) + job"])
def test_units_origins_and_reference_levels_change_nothing(train, formula, variant):
    if variant == "em":  # which fills numbers alone
        train = train.dropna(subset=["job", "flag"])
    moved = train.assign(x=40 - 7 * train["x"], z=train["z"] / 100 + 3, count=train["count"] - 20)
    columns = {"job": {"levels": ["smith", "clerk", "Missing", "o'brien; --"]}}
    expected = scorer_of(train, formula, variant).contributions(train)
    found = scorer_of(moved, formula, variant, columns=columns).contributions(moved)
    pd.testing.assert_frame_equal(found, expected, atol=1e-4 if variant == "em" else 1e-8, rtol=0)  # em has a ridge


def test_the_exposure_counts_from_its_mean_and_is_no_reason(train):
    in_days = train.assign(years=train["years"] * 365)
    first, second = (scorer_of(t, "claims ~ x", family="poisson", exposure="years") for t in (train, in_days))
    pd.testing.assert_frame_equal(first.contributions(train), second.contributions(in_days), atol=1e-7)
    assert reasons_of(first, {"x": [2.0], "years": [50.0]}) == [["x is 2", ""]]


def test_several_classes(train):
    train = train.assign(band=train["band"].astype(object))
    scorer = scorer_of(train, f"band ~ {SMALL}", family="multinomial")
    other = scorer_of(
        train, f"band ~ {SMALL}", family="multinomial", columns={"band": {"levels": ["mid", "low", "high"]}}
    )
    each, scores = {level: scorer.contributions(train, level=level) for level in scorer.levels}, scorer.score(train)
    sums = np.column_stack([table.sum(axis=1) for table in each.values()])
    np.testing.assert_allclose(softmax(sums, axis=1), scores.filter(like="probability"))
    low = scores["prediction"] == "low"
    pd.testing.assert_frame_equal(scorer.contributions(train)[low], each["low"][low])
    pd.testing.assert_frame_equal(other.contributions(train), scorer.contributions(train), atol=1e-6)
    with pytest.raises(StudyError, match="'band' has no level 'top'"):
        scorer.contributions(train, level="top")


def test_reasons_say_what_the_row_holds(train, rules):
    lost = {"z": train["z"].isna(), "income": train["income"] == -1, "mortgage": train["home"] == "rent"}
    y = 9 * lost["z"] + 7 * lost["income"] + 5 * lost["mortgage"] + 3 * (train["job"] == "Missing") + train["x"]
    scorer = scorer_of(train.assign(y=y), "y ~ x + z + income + mortgage + job", columns=rules)
    usual = {"x": -1.0, "z": 0.0, "income": 50.0, "mortgage": 5.0, "home": "own", "job": "clerk"}
    changes = [
        {},
        {"z": np.nan, "x": 1.23456789},
        {"income": -1, "x": 1234567.0},
        {"mortgage": np.nan, "home": "rent", "job": "Missing"},
        {"job": "astronaut"},
    ]
    assert reasons_of(scorer, [usual | change for change in changes]) == [
        ["", ""],
        ["z is missing", "x is 1.23457"],
        ["x is 1234567", "income is missing (refused, code -1)"],
        ["mortgage does not apply", 'job is "Missing"'],
        ["", ""],
    ]
    assert scorer.score(train[:0], reasons=1).columns.tolist() == ["prediction", "flags", "reason_1"]
    with pytest.raises(StudyError, match="whole number"):
        scorer.score(train, reasons=-1)


def test_a_blank_input_of_a_derived_column_takes_the_blame(train):
    frame = train.assign(y=train["z"].isna() + 0.0)
    scorer = scorer_of(frame, "y ~ ratio", columns={"ratio": {"derived": "z / count"}})
    rows = pd.DataFrame({"z": [np.nan], "count": [8]})
    np.testing.assert_allclose(scorer.contributions(rows), [[0, 1, 0]], atol=1e-9)
    # A model from before typical values were stored still adds up.
    np.testing.assert_allclose(replace(scorer, typical={}).contributions(rows).sum(axis=1), 1)


def test_a_filled_hole_is_named_as_filled_and_a_refused_row_has_no_reason(train):
    rows, frame = {"x": [3.0], "z": [np.nan]}, train.assign(y=train["x"] + 5 * train["z"] + train["y"] / 9)
    assert reasons_of(scorer_of(frame, "y ~ x + z", "em"), rows) == [["z is missing, and was filled in", "x is 3"]]
    assert reasons_of(scorer_of(frame, "y ~ x + z", "mean"), rows) == [["x is 3", ""]]
    assert reasons_of(scorer_of(frame, "y ~ x + z", "listwise"), rows) == [["", ""]]


def test_a_transform_shares_its_columns_indicator_and_is_no_first_time_hole(train):
    assert not scorer_of(train, "y ~ z + exp(z) + I(z / count)").score(train)["flags"].any()


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_a_tree_gives_reasons_too(train, family):
    frame = train.assign(y=np.where(train["z"].isna(), 2, train["x"] > 0))
    scorer = scorer_of(frame, "y ~ x + z + job", "tree", family=family)
    assert reasons_of(scorer, {"x": [-1.0], "z": [np.nan], "job": ["clerk"]}, 1) == [["z is missing"]]


def test_the_report_measures_blanks_from_the_values(train, rules):
    frame = train.assign(y=3 * (train["income"] == -1) - train["income"].isna() + 2 * train["x"])
    scorer = scorer_of(frame, "y ~ income + x", columns=rules)
    found = importance(scorer, scorer.encode(frame), np.ones(len(frame))).set_index(["variable", "kind"])
    assert found.index[0] == ("x", "values")
    np.testing.assert_allclose(
        found["effect"], [2 * (train["x"] - train["x"].mean()).abs().mean(), 0, -1, 3, 0], atol=1e-9
    )
    assert found.loc[("income", "missing (refused, code -1)"), "share"] == (train["income"] == -1).mean()
