import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import gapfit
from gapfit.core.dtypes import TEXT
from gapfit.errors import DataError, StudyError
from gapfit.scoring import Scorer
from gapfit.scoring.conditional import DesignMoments
from gapfit.store import codec

EVERYTHING = (
    'x * z + job + grade + flag + home + mortgage + income + since + `a "b"` + twin + log(amount) + bs(ratio, df=4)'
)


def scorer_for(frame, formula, variant="informative", options=None, **settings):
    return gapfit.analyze(frame, formula, variants={variant: options}, **settings).scorer(variant)


def coefficients(scorer):
    return dict(zip(scorer.terms, scorer.params, strict=True))


@pytest.fixture(scope="module", params=["listwise", "informative", "median", "chained"])
def scorer(request, train, rules):
    options = {"m": 2, "iterations": 2} if request.param == "chained" else {}
    formula = f"claims ~ {EVERYTHING}"
    return scorer_for(train, formula, request.param, options, family="poisson", exposure="years", columns=rules)


def test_informative_scores_are_those_of_a_hand_coded_regression(train):
    import statsmodels.formula.api as smf

    coded = train.assign(gap=train["z"].isna() * 1.0, z=train["z"].fillna(0), job=train["job"].fillna("none"))
    expected = smf.logit("bad ~ x * (z + gap) + job", coded).fit(disp=False).predict()
    scores = scorer_for(train, "bad ~ x * z + job", family="binomial").score(train)
    np.testing.assert_allclose(scores["prediction"], expected, rtol=1e-7)
    assert (scores["flags"] == "").all()


def test_each_row_scores_the_same_alone(scorer, new):
    whole = scorer.score(new)
    assert_frame_equal(pd.concat([scorer.score(new.iloc[[i]]) for i in range(25)]), whole[:25], check_exact=True)
    assert scorer.rule == "refuse" or np.isfinite(whole["prediction"]).all()


@given(rows=st.lists(st.integers(0, 199), max_size=40))
def test_a_score_depends_on_neither_batch_nor_position(scorer, new, rows):
    assert_frame_equal(scorer.score(new.iloc[rows]), scorer.score(new).iloc[rows], check_exact=True)


def test_scores_do_not_change_at_the_edge_of_a_block(scorer, new, monkeypatch):
    many = pd.concat([new] * 6)
    whole = scorer.score(many)
    monkeypatch.setattr("gapfit.scoring.scorer._BLOCK_CELLS", 1)
    assert_frame_equal(scorer.score(many), whole, check_exact=True)


def test_only_the_inputs_are_read_and_none_is_changed(scorer, new):
    before = new.copy()
    assert "claims" not in scorer.inputs and "ratio" not in scorer.inputs
    assert_frame_equal(scorer.score(new[list(scorer.inputs)]), scorer.score(new), check_exact=True)
    assert_frame_equal(new, before)


def test_a_stored_scorer_gives_the_same_bits(scorer, new):
    files = codec.encode(scorer)
    stored = codec.decode(Scorer, lambda name: bytes(files[name]))
    assert_frame_equal(stored.score(new), scorer.score(new), check_exact=True)


def test_a_scorer_does_not_grow_with_its_training_rows(train):
    scorer = scorer_for(train, "cost ~ x + z", "chained", {"m": 2}, family="cox", event="event")
    assert max(np.size(value) for value in scorer.nuisance.values()) <= 12
    assert sum(len(bytes(data)) for data in codec.encode(scorer).values()) < 10_000


def test_an_unseen_level_is_the_average_and_not_the_missing_level(train):
    scorer = scorer_for(train, "y ~ job")
    scores = scorer.score(pd.DataFrame({"job": ["astronaut", None, "", "Missing"]}))
    job = train["job"]
    means = [train["y"][rows].mean() for rows in (job.notna(), job.isna(), job.isna(), job == "Missing")]
    np.testing.assert_allclose(scores["prediction"], means)
    assert scores["flags"].tolist() == ["job: unseen level", "", "", ""]


def test_a_level_met_only_in_rows_that_left_the_fit_is_unseen(train):
    frame = train.assign(y=train["y"].mask(train["job"] == "smith"))
    scores = scorer_for(frame, "y ~ job").score(pd.DataFrame({"job": ["smith"]}))
    assert scores["prediction"][0] == pytest.approx(frame["y"][frame["job"].notna()].mean())
    assert scores["flags"][0] == "job: unseen level"


@pytest.mark.parametrize("variant", ["informative", "mean", "chained"])
def test_a_first_time_hole_is_filled_and_flagged(train, variant):
    scores = scorer_for(train, "y ~ x", variant).score(pd.DataFrame({"x": [np.nan, np.inf, 0.0]}))
    np.testing.assert_allclose(scores["prediction"][:2], train["y"].mean())
    assert scores["flags"].tolist() == ["x: first-time hole", "x: infinite", ""]


def test_an_undefined_transform_is_no_blank(train):
    frame = train.assign(amount=train["amount"].mask(train["y"] > 1))
    scores = scorer_for(frame, "y ~ log(amount)").score(pd.DataFrame({"amount": [0, -1, np.nan]}))
    seen, blank = frame["y"].groupby(frame["amount"].isna()).mean()
    np.testing.assert_allclose(scores["prediction"], [seen, seen, blank])
    assert scores["flags"].tolist() == ["log(amount): undefined; amount: far outside the training range"] * 2 + [""]


def test_listwise_refuses_a_hole_but_not_a_structural_blank(train, rules):
    scorer = scorer_for(train, "y ~ mortgage", "listwise", columns=rules)
    scores = scorer.score(pd.DataFrame({"mortgage": np.nan, "home": ["own", "rent", "boat"]}))
    assert scores["prediction"].isna().tolist() == [True, False, True]
    assert scores["prediction"][1] == pytest.approx(train["y"][train["home"] == "rent"].mean())
    assert scores["flags"][0] == "mortgage: blank, so listwise gives no score"


def test_a_fill_is_made_before_the_transform(train):
    scorer = scorer_for(train, "y ~ log(amount) + job", "median")
    filled = pd.DataFrame({"amount": [train["amount"].median()], "job": train["job"].mode()})
    blank = pd.DataFrame({"amount": [np.nan], "job": [None]})
    assert scorer.score(blank)["prediction"][0] == scorer.score(filled)["prediction"][0]


def test_codes_give_reasons_with_or_without_the_companion_column(train, rules):
    scorer, income = scorer_for(train, "y ~ income", columns=rules), train["income"]
    means = [train["y"][rows].mean() for rows in (income == -1, income == -99.9, income.isna())]
    coded = pd.DataFrame({"income": [-1, -99.9, np.nan]})
    read = pd.DataFrame({"income": np.nan, "income (why missing)": ["refused", "unknown", None]})
    for frame in (coded, read, coded.astype(TEXT), coded.astype("float32")):
        np.testing.assert_allclose(scorer.score(frame)["prediction"], means)
    assert scorer.inputs == ("income",)


def test_a_value_that_looks_like_a_code_does_not_fail_its_batch(train, rules):
    scorer = scorer_for(train, "y ~ income", columns=rules)
    batch = pd.DataFrame({"income": [*range(40, 90), 9999, 9999, 9999]})
    assert scorer.score(batch)["prediction"].iloc[-1] == scorer.score(batch.tail(1))["prediction"].iloc[0]


def test_half_of_a_merged_indicator_counts_half_and_is_flagged(train):
    scorer = scorer_for(train, 'y ~ `a "b"` + twin')
    middle = train[['a "b"', "twin"]].mean()
    scores = scorer.score(pd.DataFrame([middle, middle * [1, np.nan], middle * np.nan]))
    assert scores["prediction"][1] == pytest.approx(scores["prediction"][[0, 2]].mean())
    assert (scores["flags"] != "").tolist() == [False, True, False]


def test_dates_may_come_as_text(train):
    scorer = scorer_for(train, "y ~ since")
    assert_frame_equal(scorer.score(train[["since"]].astype(TEXT)), scorer.score(train), check_exact=True)
    with pytest.raises(DataError, match="'since' must hold dates"):
        scorer.score(pd.DataFrame({"since": ["soon"]}))


def test_exposure_scales_the_score_and_is_one_where_it_is_not_given(train):
    scorer = scorer_for(train, "claims ~ x", family="poisson", exposure="years")
    scores = scorer.score(pd.DataFrame({"x": 0.0, "years": [1, 0.25, 0, np.nan, -1]}))
    unit = np.exp(coefficients(scorer)["Intercept"])
    np.testing.assert_allclose(scores["prediction"], unit * np.array([1, 0.25, 0, 1, 1]), atol=1e-50)
    assert (scores["flags"] != "").tolist() == [False, False, False, True, True]
    assert scorer.score(pd.DataFrame({"x": [0.0]})).iloc[0].equals(scores.iloc[3])


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_classes_get_the_likeliest_level_and_a_probability_each(train, family):
    scores = scorer_for(train, "band ~ x + z", "listwise", family=family).score(train)
    each, scored = scores.filter(like="probability"), train["z"].notna()
    assert each.columns.tolist() == ["probability[low]", "probability[mid]", "probability[high]"]
    np.testing.assert_allclose(each[scored].mean(), train["band"][scored].value_counts(True, sort=False), atol=0.005)
    assert (each[scored].idxmax(axis=1) == "probability[" + scores["prediction"][scored] + "]").all()
    assert scores["prediction"].isna().equals(~scored)


@pytest.mark.parametrize("variant", ["chained", "em", "fiml"])
def test_a_conditional_fill_finds_the_true_conditional_mean(variant):
    rng = np.random.default_rng(0)
    x, other, noise = rng.normal(size=(3, 20_000))
    z = 0.4 * x + np.sqrt(0.84) * other
    frame = pd.DataFrame({"x": x, "z": np.where(rng.random(len(x)) < 0.5, z, np.nan), "y": 3 + 5 * x + 7 * z + noise})
    scorer = scorer_for(frame, "y ~ x + z", variant, {"m": 2} if variant == "chained" else {})
    scores = scorer.score(pd.DataFrame({"x": [1, np.nan], "z": [np.nan, 1], "y": 1e6}))
    # 0.25 is four standard errors of a prediction whose residual has a standard deviation of 6.5.
    np.testing.assert_allclose(scores["prediction"], [3 + 5 + 7 * 0.4, 3 + 5 * 0.4 + 7], atol=0.25)


@pytest.mark.parametrize("estimator", ["two_step", "ml"])
def test_heckman_scores_by_its_outcome_equation(train, estimator):
    chosen = train["count"] + train["y"] + 2 * train["twin"].fillna(0) > 3
    options = {"selection": "x + count", "estimator": estimator}
    analysis = gapfit.analyze(train.assign(y=train["y"].where(chosen)), "y ~ x", variants={"heckman": options})
    estimates, scorer = analysis.tidy().set_index("term")["estimate"], analysis.scorer("heckman")
    np.testing.assert_allclose(scorer.score(train)["prediction"], estimates["Intercept"] + estimates["x"] * train["x"])
    assert scorer.inputs == ("x",)


@given(seed=st.integers(0, 1_000), p=st.integers(1, 12))
def test_conditional_means_match_the_textbook_formula(seed, p):
    rng = np.random.default_rng(seed)
    design = (rng.normal(size=(200, p)) + rng.normal(size=(200, 1)) + 100) * 10.0 ** rng.integers(-6, 6, p)
    mean, covariance, spread = design.mean(axis=0), np.atleast_2d(np.cov(design.T)), design.std(axis=0)
    rows = np.where(rng.random((30, p)) < 0.4, np.nan, design[:30])
    filled = rows.copy()
    DesignMoments.learn([design[:100].copy(), design[100:].copy()]).fill(filled)
    for row, found in zip(rows, filled, strict=True):
        seen = ~np.isnan(row)
        expected = mean + covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], (row - mean)[seen])
        np.testing.assert_allclose(found / spread, expected / spread, atol=1e-5)  # the ridge is 1e-7


def test_aliased_and_constant_columns_leave_the_fill_defined():
    x = np.linspace(0, 1, 50)
    rows = np.array([[0.1, 0.9, np.nan], [np.nan, np.nan, np.nan]])
    DesignMoments.learn([np.column_stack([np.full(50, 0.1), x, 2 * x])]).fill(rows)
    np.testing.assert_allclose(rows, [[0.1, 0.9, 1.8], [0.1, 0.5, 1]], atol=1e-6)


def test_a_rule_that_reads_the_outcome_cannot_score(train):
    frame = train.assign(amount=train["amount"].where(train["claims"] > 0))
    with pytest.raises(StudyError, match="reads the outcome 'claims'"):
        scorer_for(frame, "claims ~ amount", columns={"amount": {"applies_when": "claims > 0"}})


def test_bad_input_is_named(train):
    scorer = scorer_for(train, "y ~ x + amount")
    with pytest.raises(DataError, match=r"no column 'amount'.*'Amount'"):
        scorer.score(train.rename(columns={"amount": "Amount"}))
    with pytest.raises(DataError, match="'x' must be numeric"):
        scorer.score(train.assign(x="high"))
    with pytest.raises(DataError, match="More than one column is called 'x'"):
        scorer.score(train[["x", "x", "amount"]])
    with pytest.raises(DataError, match="DataFrame, not dict"):
        scorer.score({"x": 1})
    with pytest.raises(StudyError, match="pca family, which predicts no outcome"):
        scorer_for(train, "~ x + amount", "mean", family="pca")


def test_scoring_loads_neither_dagster_nor_great_expectations(train, tmp_path):
    for name, data in codec.encode(scorer_for(train, "y ~ x + z", "chained", {"m": 2})).items():
        (tmp_path / name).write_bytes(data)
    program = """
import pathlib, sys, pandas
from gapfit.scoring import Scorer
from gapfit.store import codec
scorer = codec.decode(Scorer, lambda name: pathlib.Path(name).read_bytes())
assert scorer.score(pandas.DataFrame({"x": [1.0], "z": [None]}))["prediction"].notna().all()
assert not {"dagster", "great_expectations"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
