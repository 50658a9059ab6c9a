"""Selection and penalties as variants: what is refused, what is shown, and the way to published scores."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import gapfit
import outside
from gapfit.errors import StudyError
from gapfit.pooling.terms import FIGURES
from gapfit.publishing.exports import model_sql
from gapfit.recommendation import recommend
from gapfit.report.summaries import summarize
from selection_tables import FORMULA, analysis, table
from small_study import gapfit_command, skip_trimmings, write_study


def advice(result):
    return recommend(result.profile(), result.pooled, result.comparison())


@pytest.mark.parametrize(
    ("settings", "variant", "message"),
    [
        ({"family": "ordinal"}, {"fit": "lasso"}, "cannot fit the ordinal family. They take the families .*'cox'"),
        ({"family": "weibull", "event": "event"}, {"fit": "stepwise"}, "cannot fit the weibull family"),
        ({"formula": "y ~ a + (1 | g)"}, {"fit": "ridge"}, "random term"),
        ({}, {"fit": {"kind": "stepwise", "keep": ["nose"]}}, "keep names 'nose'.*Did you mean 'noise'"),
        ({}, {"fit": {"kind": "lasso", "penalty": 0}}, "fit.penalty"),
        ({}, {"fit": {"kind": "lasso", "l1_ratio": 0.5}}, "fit.l1_ratio"),
        ({}, {"fit": "lasso", "method": "chained", "m": "auto"}, "m: auto needs standard errors"),
        ({}, {"fit": "lasso", "method": "chained", "tipping": {"column": "b"}}, "tipping needs standard errors"),
    ],
)
def test_what_does_not_suit_is_refused(settings, variant, message):
    with pytest.raises(StudyError, match=message):
        gapfit.load_study({"formula": FORMULA, "variants": {"it": variant}} | settings)


@pytest.mark.parametrize("complete", [False, True])
def test_no_intervals_are_shown_and_no_inference_is_recommended(complete):
    data = table().dropna() if complete else table()
    variants = {
        "chosen": {"method": "pmm", "m": 2, "fit": "stepwise"},
        "shrunk": {"method": "listwise", "fit": "ridge"},
    }
    result = gapfit.analyze(data, FORMULA, family="binomial", variants=variants, comparison={"folds": 2})
    assert result.tidy()[[*FIGURES[1:], "ratio_low", "ratio_high"]].isna().all(axis=None)
    assert result.tidy()["estimate"].notna().all() and result.tests().empty
    found = advice(result)
    assert found.prediction.variant in variants and found.inference.variant is None
    assert any("for prediction only" in sentence for sentence in found.inference.evidence)
    assert not any("agree" in sentence for sentence in found.prediction.evidence)


def test_a_simulation_has_no_coverage_for_them():
    simulated = analysis(table(), "stepwise").simulate(repetitions=3).tidy().query("variant == 'it'")
    assert simulated["coverage"].isna().all() and simulated["bias"].notna().all()


def test_selection_inside_the_folds_finds_nothing_in_noise():
    """Among so many columns, selection on all the rows would flatter the held-out ones."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 120))).add_prefix("x").assign(y=rng.integers(2, size=200))
    variants = ["stepwise", "lasso"]
    metrics = gapfit.analyze(data, "y ~ .", family="binomial", variants=variants).comparison().metrics
    auc = metrics.query("metric == 'auc' and rows == 'all'")
    assert len(auc) == 2 and ((auc["value"] - 0.5).abs() <= 3 * auc["std_error"]).all()


def test_the_summary_shows_the_path_and_what_was_kept():
    summary = summarize("fits/it", analysis(table(), "lasso")._walk)
    assert {"What was kept", "Plot: Path of it", "Steps of it"} <= summary.markdown.keys()
    assert "| c | blank only |" in summary.markdown["What was kept"]
    assert "Std. error" not in summary.markdown["Coefficients of it"] and summary.numbers["AIC"] > 0


def test_from_a_file_to_published_scores_and_sql(tmp_path, capsys, monkeypatch):
    skip_trimmings(monkeypatch)
    data = table(n=600)
    data.to_csv(tmp_path / "data.csv", index=False)
    keys = {
        "formula": FORMULA,
        "family": "binomial",
        "variants": ["stepwise", "lasso"],
        "publish": {"variant": "lasso"},
    }
    study = write_study(tmp_path, **keys)
    ended = gapfit_command(capsys, "run", study, "--out", tmp_path / "out")
    assert ended.status == 0 and "What was kept" in ended.out and "prediction only" in ended.out
    written = {name: pd.read_csv(tmp_path / "out" / f"{name}.csv") for name in ("path", "selection", "path_estimates")}
    assert written["path"].groupby("variant")["chosen"].sum().to_dict() == {"lasso": 1, "stepwise": 1}
    assert written["selection"].query("variant == 'stepwise' and kept == 'neither'")["variable"].tolist() == ["noise"]
    assert "Steps of stepwise" in (tmp_path / "out" / "report.html").read_text()

    model = gapfit.load_model(study)
    assert model.terms()["std_error"].isna().all() and model.terms()["source_columns"].iloc[1] == ["a"]
    for name in keys["variants"]:
        in_sql = duckdb.sql(f"select {model_sql(model, name)[1]} as p from data").df()["p"]
        np.testing.assert_allclose(in_sql, model.score(data, name)["prediction"], rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "formula", "settings", "aic", "bic"),
    [  # AIC() and BIC() in R 4.2 of lm, glm, MASS::glm.nb, survival::coxph, survival::survreg and MASS::polr
        ("lung", "time ~ age + sex", {}, 3088.9386474537, 3102.6560299695),
        ("lung", "event ~ age + sex", {"family": "binomial"}, 257.92965673879, 268.21769362565),
        ("epil", "y ~ lbase + trt", {"family": "poisson"}, 1754.2346858102, 1764.6261812253),
        ("epil", "y ~ lbase + trt", {"family": "negative_binomial"}, 1313.7099637952, 1327.5652910153),
        ("lung", "time ~ age + sex", {"family": "cox", "event": "event"}, 1489.6964915675, 1495.9083825153),
        ("lung", "time ~ age + sex", {"family": "weibull", "event": "event"}, 2302.1088628639, 2315.8262453797),
        ("lung", "ph.ecog ~ age + sex", {"family": "ordinal"}, 483.08027814934, 500.20502823674),
    ],
)
def test_aic_and_bic_are_those_of_r(name, formula, settings, aic, bic):
    found = gapfit.analyze(outside.data(name), formula, **settings, variants=["listwise"]).glance()
    assert found.loc[0, ["aic", "bic"]].tolist() == pytest.approx([aic, bic], rel=1e-7)
