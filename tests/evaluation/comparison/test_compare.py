import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gapfit
from gapfit.core.workers import Threads
from gapfit.design.model_frame import Problem
from gapfit.errors import DataError, StudyError
from gapfit.evaluation.comparison import Comparison, compare, row_losses
from gapfit.evaluation.comparison.folds import make_folds
from gapfit.example import FORMULA, loan_book
from gapfit.store import codec
from outside import data


def table(n=600, seed=0):
    rng = np.random.default_rng(seed)
    x, other, noise = rng.normal(size=(3, n))
    frame = pd.DataFrame({"x": x, "z": 0.6 * x + 0.8 * other, "job": rng.choice(list("abc"), n)})
    frame["y"] = x + frame["z"] + 2 * (frame["job"] == "c") + noise
    frame = frame.assign(month=rng.integers(12, size=n), branch=rng.integers(30, size=n), years=rng.uniform(0.2, 1, n))
    frame["claims"] = rng.poisson(np.exp(frame["y"] / 3) * frame["years"])
    frame["cost"], frame["event"] = np.exp(frame["y"] / 3), (rng.random(n) < 0.7).astype(int)
    frame["band"] = pd.qcut(frame["y"], 3, labels=["low", "mid", "high"])
    return frame.assign(z=frame["z"].mask(rng.random(n) < 0.3), job=frame["job"].mask(rng.random(n) < 0.2))


def study_of(formula="y ~ x + z + job", **settings):
    return gapfit.load_study({"formula": formula, **settings})


def folds_of(frame, study):
    return make_folds(frame, Problem.bind(frame, study))


def figure(comparison, metric, rows="all", column="value"):
    return comparison.side_by_side(column).loc[rows, metric]


@pytest.fixture(scope="module")
def loans():
    return gapfit.analyze(loan_book(2_000), FORMULA, family="binomial").comparison()


def test_home_equity_loans():
    study = study_of("BAD ~ .", family="binomial", comparison={"yardsticks": ["trees"]})
    comparison = compare(data("hmeq"), study)
    auc = figure(comparison, "auc")
    # The published figures come from other folds, and have a standard error of 0.005 to 0.008.
    assert auc[["informative", "mean", "chained", "trees"]].tolist() == pytest.approx(
        [0.905, 0.8, 0.8, 0.966], abs=0.012
    )
    assert comparison.best == "informative" and comparison.yardsticks == ("trees",)
    assert comparison.gain["column"][0] == "DEBTINC" and comparison.gain["share"][0] > 0.5


def test_informative_blanks_win_and_are_traced_to_their_column(loans):
    assert loans.best == loans.gain_variant == "informative" and not loans.tied
    assert loans.gain["column"][0] == "debt_to_income"
    difference, error = (figure(loans, "auc", column=name) for name in ("difference", "difference_std_error"))
    assert difference["informative"] == 0 and difference["mean"] < -3 * error["mean"]
    assert loans.losses["mean"].mean() == pytest.approx(figure(loans, "log_loss")["mean"])
    assert set(loans.lift["variant"]) == {"informative", "mean", "chained"}


def test_listwise_is_not_flattered(loans):
    own = loans.tidy().query("variant == 'listwise'")
    assert own["value"].notna().equals(own["rows"] == "complete")
    assert own.query("rows != 'complete'")["note"].str.contains("cannot score").all()


def test_it_is_stored_and_shown(loans):
    files = codec.encode(loans)
    stored = codec.decode(Comparison, lambda name: bytes(files[name]))
    assert_frame_equal(stored.losses, loans.losses)
    assert repr(stored) == repr(loans) and "Best for prediction: informative" in stored._repr_html_()


def test_a_shuffled_outcome_cannot_be_predicted():
    frame = loan_book(2_000)
    frame["default"] = np.random.default_rng(0).permutation(frame["default"])
    metrics = compare(frame, study_of(FORMULA, family="binomial")).tidy().query("metric == 'auc'").dropna()
    assert len(metrics) == 10 and ((metrics["value"] - 0.5).abs() < 4 * metrics["std_error"]).all()


def test_losses_are_those_of_a_scikit_learn_pipeline_on_the_same_folds():
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline

    frame, study = table(), study_of("y ~ x + z")
    folds, losses = folds_of(frame, study), compare(frame, study).losses
    for variant, indicator in (("mean", False), ("informative", True)):
        model = make_pipeline(SimpleImputer(add_indicator=indicator), LinearRegression())
        predictions = cross_val_predict(model, frame[["x", "z"]], frame["y"], cv=zip(folds.train, folds.test))  # noqa: B905
        np.testing.assert_allclose(losses[variant], (frame["y"] - predictions) ** 2, atol=1e-9)


def test_a_held_out_outcome_moves_no_prediction_in_its_fold():
    frame, study = table(), study_of(variants=["informative", "mean", "chained", "em"])
    row, *others = folds_of(frame, study).test[0]
    changed = frame.copy()
    changed.loc[row, ["y", "x", "z"]] = 50.0
    before, after = (compare(rows, study).losses for rows in (frame, changed))
    assert_frame_equal(before.loc[others], after.loc[others], check_exact=True)


def test_the_gain_is_that_of_refitting_without_the_indicator():
    frame = table()
    frame["z"] = frame["z"].mask(frame["y"] > 2)
    comparison = compare(frame, study_of("y ~ x + z"))
    assert comparison.gain["gain"][0] == pytest.approx(figure(comparison, "squared_error", column="difference")["mean"])


def test_random_blanks_in_a_category_carry_no_gain_whatever_its_reference():
    gains = [
        compare(table(), study_of(variants=["informative"], columns={"job": {"levels": [level]}})).gain
        for level in "ac"
    ]
    assert_frame_equal(*gains)
    assert (gains[0]["gain"] < 2 * gains[0]["std_error"]).all()


def test_of_variants_that_cannot_be_told_apart_the_simplest_is_best():
    comparison = compare(table().dropna(), study_of())
    assert comparison.best == "mean" and set(comparison.tied) == {"informative", "chained", "listwise"}
    assert set(comparison.metrics["rows"]) == {"all", "complete"} and comparison.metrics["value"].notna().all()


def test_one_wild_prediction_does_not_pass_for_a_tie():
    frame = table(200)
    frame["w"] = np.random.default_rng(1).normal(size=200)
    frame.loc[:2, ["w", "x"]] = [[np.nan, 0.0], [np.nan, 0.001], [np.nan, 1.0]]  # two rows fix a slope for the third
    comparison = compare(frame, study_of("y ~ x * w", variants=["informative", "chained"], comparison={"folds": 20}))
    difference, error = (figure(comparison, "squared_error", column=c) for c in ("difference", "difference_std_error"))
    assert comparison.best == "chained" and 100 < difference["informative"] < 2 * error["informative"]


def test_a_model_that_predicts_nothing_has_no_calibration_slope():
    slopes = compare(table(), study_of("y ~ 1")).tidy().query("metric == 'calibration_slope'")
    assert slopes["value"].isna().all() and slopes["note"].str.contains("vary too little").all()


def test_a_shifted_variant_is_never_best():
    frame = table(3_000)
    comparison = compare(frame, study_of(variants={"mean": {}, "what_if": {"method": "chained", "delta": {"z": 0.01}}}))
    assert figure(comparison, "rmse")["what_if"] < figure(comparison, "rmse")["mean"] and comparison.best == "mean"


def test_threads_change_nothing_and_the_seed_does(monkeypatch):
    monkeypatch.setattr("gapfit.core.workers._WORTH_THREADS", 0)
    frame = table()
    serial = compare(frame, study_of())
    assert_frame_equal(compare(frame, study_of(), Threads(3)).metrics, serial.metrics, check_exact=True)
    assert not compare(frame, study_of(seed=1)).losses.equals(serial.losses)


def test_folds_share_out_a_rare_class_and_hold_out_only_rows_with_an_outcome():
    frame = table().assign(y=[1] * 10 + [np.nan] * 40 + [0] * 550)
    folds = folds_of(frame, study_of(family="binomial"))
    assert [frame["y"][rows].sum() for rows in folds.test] == [2] * 5
    assert sorted(np.concatenate(folds.test)) == frame["y"].dropna().index.tolist()
    assert not any(set(train) & set(test) for train, test in zip(folds.train, folds.test, strict=True))


@pytest.mark.parametrize("settings", [{"cluster": "branch"}, {"comparison": {"group": "branch"}}])
def test_a_group_is_never_split(settings):
    frame = table()
    folds = folds_of(frame, study_of(**settings))
    for train, test in zip(folds.train, folds.test, strict=True):
        assert not set(frame["branch"][train]) & set(frame["branch"][test]) and len(train) + len(test) == len(frame)


@pytest.mark.parametrize("as_text", [False, True])
def test_time_folds_train_on_the_past_only(as_text):
    frame = table()
    frame["when"] = frame["month"].map("2024-{:02}".format if as_text else float).where(frame["month"] > 0)
    study = study_of(comparison={"time": "when"})
    folds, comparison = folds_of(frame, study), compare(frame, study)
    assert len(folds.test) == 5
    for train, test in zip(folds.train, folds.test, strict=True):
        assert 0 < frame["month"][train].min() <= frame["month"][train].max() < frame["month"][test].min()
    assert comparison.losses.index.tolist() == sorted(np.concatenate(folds.test))
    assert "have no 'when'" in comparison.events[0].message


def test_a_cap_on_training_rows_is_stated_and_every_row_is_still_held_out():
    study = study_of(comparison={"max_rows": 100})
    comparison = compare(table(), study)
    assert set(map(len, folds_of(table(), study).train)) == {100}
    assert len(comparison.losses) == 600 and comparison.events[0].kind == "rows_capped"


@pytest.mark.parametrize(
    ("outcome", "settings", "metric", "least"),
    [
        ("claims", {"family": "poisson", "exposure": "years"}, "gini", 0.2),
        ("claims", {"family": "negative_binomial", "exposure": "years"}, "gini", 0.2),
        ("claims", {"family": "tweedie", "weights": "years"}, "gini", 0.2),
        ("cost", {"family": "gamma"}, "gini", 0.2),
        ("cost", {"family": "cox", "event": "event"}, "concordance", 0.75),
        ("cost", {"family": "weibull", "event": "event"}, "concordance", 0.75),
        ("band", {"family": "ordinal"}, "accuracy", 0.6),
        ("band", {"family": "multinomial"}, "accuracy", 0.6),
        ("y", {"family": "quantile", "tau": 0.9}, "share_below", 0.8),
    ],
)
def test_every_family_is_compared_and_a_published_scorer_has_the_same_loss(outcome, settings, metric, least):
    frame = table(400)
    study = study_of(f"{outcome} ~ x + z + job", comparison={"folds": 2, "yardsticks": "trees"}, **settings)
    comparison = compare(frame, study)
    assert set(comparison.failures) == ({"trees"} if "event" in settings else set())
    assert (figure(comparison, metric).drop("listwise") > least).all() and len(comparison.gain) == 2
    folds = folds_of(frame, study)
    scorer = gapfit.analyze(frame.iloc[folds.train[0]], study.formula, **settings).scorer()
    expected = comparison.losses["informative"][folds.test[0]]
    np.testing.assert_allclose(row_losses(scorer, frame.iloc[folds.test[0]], study), expected, rtol=1e-6)


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("I(y > 2)", "binomial"), ("claims", "poisson")])
def test_yardsticks_find_a_curve_that_the_formula_misses_and_are_never_best(outcome, family):
    frame = table(1_000)
    frame["y"] += 2 * frame["x"] ** 2 - frame["x"]
    frame["claims"] = np.random.default_rng(1).poisson(10 * frame["years"] * (0.1 + frame["x"].abs()))
    settings = {"variants": ["mean"], "exposure": "years" if family == "poisson" else None}
    comparison = {"folds": 2, "yardsticks": ["trees", "neural"]}
    found = compare(frame, study_of(f"{outcome} ~ x + z", family=family, comparison=comparison, **settings))
    assert (figure(found, found.loss_name, column="difference")[["trees", "neural"]] < 0).all() and found.best == "mean"


def test_row_losses_keep_the_scorers_levels_and_skip_rows_with_no_outcome():
    frame = table().assign(y=lambda rows: np.where(rows["y"] > 0, "yes", "no"))
    analysis = gapfit.analyze(frame, "y ~ x", family="binomial")
    rows = pd.DataFrame({"x": 1.0, "y": ["yes", None, "maybe"]})
    chance = analysis.scorer().score(rows)["prediction"][0]
    np.testing.assert_allclose(row_losses(analysis.scorer(), rows, analysis.study), [-np.log(chance), np.nan, np.nan])
    np.testing.assert_allclose(row_losses(analysis.scorer(), rows[:1], analysis.study), [-np.log(chance)])


def test_a_variant_that_fails_costs_the_others_nothing():
    frame = table()
    comparison = compare(frame.assign(x=frame["x"].where(frame["z"].isna())), study_of(variants=["listwise", "mean"]))
    assert "is complete" in comparison.failures["listwise"] and comparison.best == "mean"


@pytest.mark.parametrize(
    ("rows", "study", "reason"),
    [
        (19, {}, "need at least 20"),
        (99, {"formula": "~ x + z", "family": "pca"}, "no outcome"),
        (99, {"analysis": len}, "own analysis"),
        (99, {"comparison": {"group": "one"}}, "too few different values"),
        (99, {"formula": "one ~ x", "family": "binomial"}, "No variant could be fitted"),
    ],
)
def test_an_empty_comparison_says_why(rows, study, reason):
    comparison = compare(table(rows).assign(one=1), study_of(**study))
    assert reason in comparison.reason and reason in repr(comparison)
    assert comparison.tidy().empty and comparison.best is None


def test_bad_settings_are_named():
    with pytest.raises(DataError, match=r"no column 'brunch'.*'branch'"):
        compare(table(), study_of(comparison={"group": "brunch"}))
    with pytest.raises(DataError, match="no order in time"):
        compare(table(), study_of(comparison={"time": "job"}))
    with pytest.raises(StudyError, match="either group or time"):
        study_of(comparison={"time": "month", "group": "branch"})
    with pytest.raises(StudyError, match="name of a yardstick"):
        compare(table(), study_of(variants={"trees": {"method": "cart"}}, comparison={"yardsticks": "trees"}))
