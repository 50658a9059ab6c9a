import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import brier_score_loss, log_loss, mean_gamma_deviance, mean_poisson_deviance, roc_auc_score

import gapfit
from gapfit.errors import DataError, StudyError
from gapfit.publishing import evaluation
from gapfit.publishing.promotion import publish
from gapfit.study import Partition
from outside import data, reference


def rows(n=1_500, seed=0, shift=0.0):
    rng = np.random.default_rng(seed)
    x, z, years, blank = *rng.normal(size=(2, n)), rng.uniform(0.2, 1, n), rng.random(n) < 0.3
    eta = x + 0.5 * z * ~blank + shift * blank
    frame = pd.DataFrame({"loan_id": np.arange(n) + seed * 10**6, "x": x, "z": np.where(blank, np.nan, z)})
    frame["opened"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(91, size=n), "D")
    frame["shop"], frame["years"], frame["w"] = rng.choice(["all", "<b>"], n), years, rng.uniform(1, 9, n)
    frame["y"], frame["claims"] = 1 * (rng.logistic(size=n) < eta - 1), rng.poisson(years * np.exp(eta / 2))
    frame["cost"], frame["t"] = (frame["claims"] > 0) * rng.gamma(2, np.exp(eta / 2)), rng.exponential(np.exp(-eta))
    frame["level"], frame["spend"] = np.digitize(eta + rng.logistic(size=n), [-1, 1]), eta + rng.normal(size=n)
    frame["status"], frame["ended"], frame["t"] = (
        np.where(frame["y"], "bad", "good"),
        1 * (frame["t"] < years),
        np.minimum(frame["t"], years),
    )
    return frame


def model_of(desk, outcome="y", frame=None, **keys):
    keys = {"formula": f"{outcome} ~ x + z", "comparison": {"folds": 2}} | keys
    desk.train(rows() if frame is None else frame, **keys)
    return gapfit.load_model(desk.path)


def test_the_home_equity_quarters_decay_as_in_r(desk, command):
    desk.train(data("hmeq"), formula="BAD ~ .", key=None, variants=["listwise"], comparison={"folds": 2})
    quarters = reference("hmeq_drift")["quarters"]
    pd.concat([data(f"hmeq_{name}").assign(quarter=name) for name in quarters]).to_csv("later.csv", index=False)
    said = command("evaluate", "study.yaml", "later.csv", "--by", "quarter", "--out", "out")
    found = pd.read_csv("out/evaluation.csv").set_index(["group", "metric"])["value"]
    for name, theirs in quarters.items():
        assert found[name, "auc"] == pytest.approx(theirs["auc_of_complete_case_model"], rel=1e-6)
        assert found[name, "expected"] == pytest.approx(theirs["mean_prediction_of_complete_case_model"], rel=1e-6)
        assert found[name, "actual"] == pytest.approx(theirs["mean"]["BAD"], rel=1e-6)
    assert said.status == 0 and "does not predict as it should" in said.text
    assert "20.8% against 9.5% predicted" in Path("out/evaluation.html").read_text("utf-8")
    Path("out/evaluation.csv").write_text("mine")
    assert "is in the way" in command("evaluate", "later.csv", "--out", "out").text


def test_every_row_is_accounted_for_whatever_the_batches(desk, monkeypatch):
    model = model_of(
        desk, "status", weights="w", monitoring={"pending": "open"}, columns={"status": {"levels": ["good", "bad"]}}
    )
    later = pd.concat([rows()[:100], rows(900, 1)], ignore_index=True)
    later.loc[:9, "x"] += 1
    later.loc[950:, "status"] = ["open", None] * 25
    found, known = model.evaluate(later, by="opened"), later[:950]
    table, scores = found.side_by_side(), model.score(known)["prediction"]
    assert table.loc["all", ["n_rows", "n_no_outcome", "n_trained_on"]].tolist() == [950, 50, 90]
    assert list(table.index[5:]) == ["2024-01-01", "2024-02-01", "2024-03-01"] and found.check.passed
    for group, mask in {"incomplete rows": known["z"].isna(), "2024-02-01": known["opened"].dt.month == 2}.items():
        for name, theirs in {"auc": roc_auc_score, "brier": brier_score_loss, "log_loss": log_loss}.items():
            value = theirs(known["y"][mask], scores[mask], sample_weight=known["w"][mask])
            assert table.loc[group, name] == pytest.approx(value)
    later.to_csv(desk.folder / "later.csv", index=False, sep=";", decimal=",")
    monkeypatch.setattr(evaluation, "batch_rows", lambda _: 240)
    pd.testing.assert_frame_equal(model.evaluate(desk.folder / "later.csv", by="opened").tidy(), found.tidy())
    assert not model.evaluate(rows()).check.judged and not model.evaluate(later[950:]).check.judged
    with pytest.raises(DataError, match=r"'status' is none of .*data row 4\b.*monitoring.pending"):
        model.evaluate(later.assign(status=later["status"].mask(later.index == 3, "late")))


def test_a_fault_must_be_both_material_and_beyond_chance(desk):
    model = model_of(desk)
    broken = model.evaluate(later := rows(4_000, 1, shift=1), by="shop")
    assert "incomplete rows" in set(broken.faults["group"]) and "complete rows" not in set(broken.faults["group"])
    assert broken.check.judged and not broken.check.passed and model.evaluate(later[:60]).faults.empty
    lenient = replace(model, monitoring=model.monitoring.model_copy(update={"tolerance": 1.0}))
    assert lenient.evaluate(later).check.passed
    shuffled = model.evaluate(later.assign(y=rows(4_000, 2)["y"]))
    assert "AUC" in shuffled.check.message and "calibration slope" in shuffled.check.message
    scores = model.score(later)["prediction"]
    distance = ks_2samp(scores[later["y"] == 1], scores[later["y"] == 0], method="asymp").statistic
    assert broken.side_by_side().loc["all", "ks"] == pytest.approx(distance)
    assert list(broken.kinds)[-2:] == ["<b>", "shop: all"] and "&lt;b&gt;" in broken.report().html


def test_a_model_neither_holds_on_doubtful_rows_nor_fails_on_narrower_ones(desk):
    model, later = model_of(desk, frame=rows(6_000)), rows(20_000, 1)
    few = later[:400].assign(y=lambda frame: frame["y"].mask(frame.index % 11 == 0, 1))
    doubtful = model.evaluate(pd.concat([rows(6_000), few]))
    assert not doubtful.check.judged and "on 400 new rows, the outcome is" in doubtful.check.message
    narrower = model.evaluate(later.query("abs(x) < 0.5"))
    assert narrower.faults.empty and "the AUC is 0.6" in narrower.check.message and not narrower.check.judged
    # The report's figure of training is the verdict's: that of rows like these.
    before = [model.evaluate(each[:50]).held_out.set_index("metric")["value"] for each in (later.dropna(), later)]
    assert [each["auc"] for each in before] == [
        model.release.benchmark.held_out.set_index(["rows", "metric"])["value"][kind, "auc"]
        for kind in ("complete", "all")
    ]


def test_a_messy_feed_is_understood_or_refused(desk):
    model, later = model_of(desk, formula="y ~ x + shop"), rows(200, 1)
    once, often = model.evaluate(later), model.evaluate(pd.concat([later] * 12))
    assert often.tidy()["std_error"].tolist() == pytest.approx(once.tidy()["std_error"].tolist(), rel=1e-4, nan_ok=True)
    assert "only 200 values of 'loan_id'" in often.notes[0]
    assert "'shop' has a level that training never saw" in model.evaluate(later.replace("all", "web")).notes[0]
    days = later["opened"].dt
    for spelled in (days.strftime("%Y%m%d").astype(int), *map(days.strftime, ("%Y%m", "%Y-%m", "%b %Y"))):
        kinds = model.evaluate(later.assign(opened=spelled), by="opened").kinds
        assert kinds == {"all": "all"} | dict.fromkeys(["2024-01-01", "2024-02-01", "2024-03-01"], "period")
    assert model.evaluate(later.assign(opened=days.to_period("Q")), by="opened", every="year").kinds["2024-01-01"]
    with pytest.raises(DataError, match=r"'opened' holds dates, but also .*data row 6\b"):
        model.evaluate(later.assign(opened=days.strftime("%Y-%m-%d").mask(later.index == 5, "soon")), by="opened")
    with pytest.raises(DataError, match=r"'open' \(data row 6\). If .*monitoring.pending"):
        model.evaluate(later.assign(y=later["y"].astype(object).mask(later.index == 5, "open")))
    with pytest.raises(StudyError, match="'y' is the outcome"):
        model.evaluate(later, by="y")


def test_a_change_of_variant_is_announced(desk):
    model_of(desk, variants=["informative", "mean"], publish={"variant": "informative"})
    reason = desk.train(rows(), formula="y ~ x + z", variants=["informative", "mean"]).reason
    assert "Its variant is mean, where that of v1 is informative. To keep that, set `publish:" in reason


def test_counts_are_judged_per_exposure_and_amounts_where_they_were_modelled(desk):
    model, later = model_of(desk, "claims", family="poisson", exposure="years"), rows(seed=1)
    found, scores, blank = model.evaluate(later), model.score(later)["prediction"], later["z"].isna()
    assert found.side_by_side().loc["all", "deviance"] == pytest.approx(mean_poisson_deviance(later["claims"], scores))
    band = found.by_variable.set_index(["variable", "band"]).loc["z", "(blank)"]
    totals = np.array([later["claims"][blank].sum(), scores[blank].sum()])
    assert [band["actual"], band["expected"]] == pytest.approx(totals / later["years"][blank].sum())
    with pytest.raises(DataError, match="'years' is blank or not positive in 1 row"):
        model.evaluate(later.assign(years=later["years"].mask(later.index == 0, 0)))

    offset = model_of(desk, name="offset", formula="claims ~ x + z + offset(log(years))", family="poisson")
    pd.testing.assert_frame_equal(offset.evaluate(later).tidy(), found.tidy())
    pd.testing.assert_frame_equal(offset.evaluate(later).held_out, found.held_out)

    model = model_of(desk, "cost", name="severity", family="gamma", where="cost > 0")
    later.loc[:19, "cost"], claims = np.nan, later[20:].query("cost > 0")
    whole = model.evaluate(later).side_by_side().loc["all"]
    assert whole[["n_rows", "n_no_outcome", "n_excluded"]].tolist() == [len(claims), 20, 1_480 - len(claims)]
    assert whole["deviance"] == pytest.approx(mean_gamma_deviance(claims["cost"], model.score(claims)["prediction"]))


@pytest.mark.parametrize(
    ("outcome", "keys"),
    [("spend", {"family": "gaussian"}), ("spend", {"family": "quantile", "tau": 0.8}), ("level", {"family": "ordinal"}),
     ("t", {"family": "cox", "event": "ended"}), ("t", {"family": "weibull", "event": "ended"})],
)  # fmt: skip
def test_each_kind_of_outcome_passes_when_sound_and_fails_when_not(desk, outcome, keys):
    model = model_of(desk, outcome, **keys)
    assert model.evaluate(rows(seed=1)).check.passed
    assert "incomplete rows" in set(model.evaluate(rows(seed=1, shift=-1.5)).faults["group"])
    assert not model.evaluate(rows(50, 1).assign(**{outcome: np.nan})).check.judged


def test_tied_times_leave_a_cox_model_in_balance(desk):
    frame = rows().assign(t=lambda frame: np.ceil(4 * frame["t"]))
    found = model_of(desk, "t", frame, family="cox", event="ended").evaluate(frame).side_by_side()
    # Whole steps would give 0.8. Half of each is right only to first order, and here a step is a large one.
    assert found.loc["all", "actual_over_expected"] == pytest.approx(1, abs=0.05)


def test_each_row_is_judged_under_its_segments_champion(desk):
    study = desk.write(rows(), formula="y ~ x + z", segments="shop", comparison={"folds": 2})
    for segment in ("all", "<b>"):
        run = desk.run_of(study.of(Partition(segment=segment)))
        publish(run)
    later = rows(seed=1)
    later.loc[:9, "shop"] = "elsewhere"
    models = gapfit.load_model(desk.path)
    table, alone = (
        models.evaluate(later, by="opened").side_by_side(),
        models["<b>"].evaluate(later.query("shop == '<b>'")),
    )
    pd.testing.assert_series_equal(table.loc["<b>"], alone.side_by_side().loc["all"], check_names=False)
    assert table.loc["all", "n_unscored"] == 10
    assert table.loc["2024-03-01", "n_rows"] == (later["opened"][10:].dt.month == 3).sum()


def test_without_a_key_rows_that_are_equal_by_chance_do_not_count_as_trained_on(desk):
    first, later = (rows(seed=seed).round({"x": 1}) for seed in (0, 1))
    model = model_of(desk, frame=first, formula="I(status == 'bad') ~ x", key=None)
    found = model.evaluate(later)
    assert found.check.passed and "cannot be told apart" in found.notes[0] and not model.evaluate(first).check.judged
    assert not model.evaluate(later.query("status == 'good'")).check.passed


def test_a_version_of_an_earlier_release_can_be_judged(tmp_path):
    store = shutil.copytree(Path(__file__).parents[1] / "store/format1/store", tmp_path / "store")
    model, later = gapfit.load_model(store), gapfit.example.loan_book(500, seed=7).assign(loan_id=range(500))
    scores = model.score(later, allow_drift=True)["prediction"]
    assert model.evaluate(later).side_by_side().loc["all", "auc"] == pytest.approx(
        roc_auc_score(later["default"], scores)
    )
