import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import gapfit
from gapfit import variants
from gapfit.errors import DataError, StudyError
from gapfit.recommendation import recommend


def table(n=400, seed=0):
    rng = np.random.default_rng(seed)
    x, quarter = rng.normal(size=n), rng.integers(1, 5, n)
    job = np.where((quarter == 4) & (rng.random(n) < 0.3), "actor", rng.choice(["baker", "clerk"], n))
    y = (rng.logistic(size=n) < x + (job == "clerk")).astype(int)
    frame = pd.DataFrame({"y": y, "x": x, "job": job, "quarter": quarter})
    return frame.assign(x=frame["x"].mask(rng.random(n) < 0.2), job=frame["job"].mask(rng.random(n) < 0.1))


def analysis(frame, rule="quarter == 4", formula="y ~ .", variants=("informative",)):
    return gapfit.analyze(frame, formula, family="binomial", variants=variants, comparison={"holdout": rule})


@pytest.mark.parametrize("variant", ["informative", "mean"])
def test_a_holdout_is_scored_by_the_model_of_the_other_rows_alone(variant):
    frame = table()
    train, test = frame.query("quarter < 4"), frame.query("quarter == 4")
    whole = analysis(frame, variants=[variant])
    predictions = (
        gapfit.analyze(train, "y ~ x + job", family="binomial", variants=[variant]).scorer(variant).score(test)
    )
    predictions, comparison = predictions["prediction"], whole.comparison()
    figures = comparison.side_by_side().loc["all", variant]
    assert figures["auc"] == pytest.approx(roc_auc_score(test["y"], predictions))
    assert figures["brier"] == pytest.approx(brier_score_loss(test["y"], predictions))
    blank = comparison.by_variable.set_index(["variable", "band"]).loc["x", "(blank)"]
    assert blank["expected"] == pytest.approx(predictions[test["x"].isna()].mean())
    assert blank["actual"] == pytest.approx(test["y"][test["x"].isna()].mean())
    assert "fitted to all the rows" in comparison.folds and whole.glance()["n_rows"].item() == len(frame)
    assert "quarter" not in whole.scorer(variant).inputs


def test_an_imputer_learns_nothing_from_the_holdout():
    frame = table()
    spoilt = (frame["quarter"] == 4) & (frame.index % 2 == 0)
    other = frame.assign(x=frame["x"].mask(spoilt, 3 * frame["x"]), job=frame["job"].mask(spoilt, "abbot"))
    first, second = (analysis(each, variants=["chained"]).comparison().losses for each in (frame, other))
    pd.testing.assert_frame_equal(first[first.index % 2 == 1], second[second.index % 2 == 1])


def test_a_holdout_may_name_a_date_and_counts_the_rows_that_it_leaves_open():
    frame = table()
    frame["opened"] = pd.to_datetime(frame["quarter"].map("2024-0{}-15".format)).mask(frame.index < 7)
    comparison = analysis(frame, "opened >= '2024-04-01'", "y ~ x").comparison()
    assert comparison.losses.index.tolist() == frame[7:].query("quarter == 4").index.tolist()
    assert any("open in 7 rows" in event.message for event in comparison.events)


@pytest.mark.parametrize(
    ("rule", "message"),
    [("quarter == 5", "holds out 0"), ("quarter > 0", "leaves 0 to train"), ("y == 1", "reads the outcome"),
     ("quarter", "must be a condition"), ("quartr == 4", "quartr")],
)  # fmt: skip
def test_a_holdout_that_cannot_test_is_refused(rule, message):
    with pytest.raises((DataError, StudyError, gapfit.errors.CheckError), match=message):
        analysis(table(), rule).comparison()


def test_folds_impute_with_the_cluster(monkeypatch):
    seen, impute = [], variants.impute
    monkeypatch.setattr(
        variants, "impute", lambda problem, *more: seen.append(problem.clusters) or impute(problem, *more)
    )
    frame = table().assign(branch=np.arange(400) // 10)
    gapfit.analyze(frame, "y ~ x", cluster="branch", variants=["regression"], comparison={"folds": 2}).comparison()
    assert len(seen) == 2 and None not in seen


def test_a_lead_that_is_significant_but_immaterial_names_no_winner():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 40_000))
    blank = rng.random(len(x)) < 0.5
    frame = pd.DataFrame({"x": x, "z": np.where(blank, np.nan, z), "y": x + 0.12 * blank + noise})
    found = gapfit.analyze(frame, "y ~ x + z", variants=["informative", "mean"])
    comparison = found.comparison()
    lead = comparison.metrics.set_index(["variant", "rows", "metric"]).loc["informative", "all", "squared_error"]
    assert lead["difference"] < -3 * lead["difference_std_error"]
    assert (comparison.best, comparison.tied) == ("mean", ("informative",))
    assert "clearly" not in str(recommend(found.profile(), found.pooled, comparison).prediction.evidence)
