"""`tree`, `boosted` and `neural`: what they learn, and how they score."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit

import gapfit
from gapfit.core.workers import Threads
from gapfit.design.model_frame import Problem
from gapfit.design.splitting import Dependence
from gapfit.errors import FitError, StudyError
from gapfit.evaluation.comparison import compare, row_losses
from gapfit.fitting import Fitter, variants_of
from gapfit.fitting.learners import boosted, features
from gapfit.fitting.learners.binned import Binned
from gapfit.fitting.learners.rules import branches
from gapfit.fitting.learners.training import Training, after
from gapfit.imputation import Imputed
from gapfit.plots.trees import condition
from gapfit.store.codec import encode

SIZED = {"tree": {"leaves": 10}, "boosted": {"trees": 25, "learning_rate": 0.2}, "neural": {"epochs": 8, "units": 16}}
TUNED = {"tree": {"max_leaves": 6}, "boosted": {"learning_rate": 0.3}, "neural": {"units": 8}}
COLUMNS = {"income": {"missing_codes": {-1: "refused"}}, "mortgage": {"applies_when": "home == 'own'"}}
PREDICTORS = "x + income + job + home + mortgage"
FAMILIES = {
    "gaussian": ("y", {}),
    "binomial": ("bad", {}),
    "cloglog": ("bad", {"family": "binomial", "link": "cloglog", "exposure": "years"}),
    "multinomial": ("band", {}),
    "poisson": ("claims", {"exposure": "years", "weights": "w"}),
    "gamma": ("cost", {"weights": "w"}),
    "tweedie": ("paid", {"exposure": "years"}),
    "quantile": ("y", {"tau": 0.8}),
}


def table(n, seed):
    """The outcome follows a curve in x, a level, a special code and a structural blank."""
    rng = np.random.default_rng(seed)
    x, income, own = rng.uniform(-2, 2, n), rng.normal(50, 5, n), rng.random(n) < 0.6
    job, why = rng.choice(["a", "b", "c", None], n, p=[0.4, 0.2, 0.2, 0.2]), rng.choice(3, n, p=[0.6, 0.2, 0.2])
    eta = 0.5 * x**2 - 1 + 0.8 * (job == "b") + 1.2 * (why == 1) - 0.5 * (why == 2) + 0.5 * ~own
    frame = pd.DataFrame({"x": x, "job": job, "years": rng.uniform(0.2, 1, n), "w": rng.integers(1, 4, n)})
    frame = frame.assign(home=np.where(own, "own", "rent"), mortgage=np.where(own, rng.normal(size=n), np.nan))
    frame = frame.assign(income=np.choose(why, [income, -1, np.nan]), y=eta + 0.5 * rng.normal(size=n))
    frame = frame.assign(bad=1 * (rng.random(n) < expit(2 * eta)), claims=rng.poisson(np.exp(eta) * frame["years"]))
    frame = frame.assign(cost=rng.gamma(4, np.exp(eta)), paid=rng.gamma(frame["claims"], 100.0))
    return frame.assign(band=pd.cut(frame["y"], [-np.inf, 0, 0.8, np.inf], labels=["low", "mid", "high"]))


TRAIN, NEW, LONG = table(600, 0), table(600, 1), table(2_000, 2)


def study_of(kind, options, family="gaussian", method="informative", predictors=PREDICTORS, **more):
    outcome, own = FAMILIES[family]
    variant = {"method": method, "fit": {"kind": kind, **options}, **({"m": 2} if method == "chained" else {})}
    keys = {"formula": f"{outcome} ~ {predictors}", "family": family, "columns": COLUMNS, "variants": {"it": variant}}
    return keys | own | more


def scorer_of(*args, frame=TRAIN, **more):
    return gapfit.analyze(frame, **study_of(*args, **more)).scorer("it")


def fitter_of(frame, keys):
    study = gapfit.load_study(keys | {"columns": {}})
    problem = Problem.bind(frame, study)
    return Fitter(problem, variants_of(study)["it"], Imputed(), dependence=Dependence.of(frame, problem))


def predicted(scorer, frame):
    return scorer.predict(scorer.encode(frame))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", SIZED)
def test_each_family_balances_and_beats_a_straight_line_in_a_curve(kind, family):
    frame = LONG
    scorer = scorer_of(kind, SIZED[kind], family, frame=frame)
    line = gapfit.analyze(frame, **study_of("ml", {}, family, predictors="x"))
    study, fitted, y = line.study, predicted(scorer, frame), frame[scorer.outcome]
    weights = frame["w"] if study.weights else np.ones(len(y))
    if family == "quantile":
        assert np.mean(y < fitted) == pytest.approx(0.8, abs=0.005)
    else:
        actual = pd.get_dummies(y)[list(scorer.levels)].to_numpy(float) if fitted.ndim > 1 else y
        np.testing.assert_allclose(weights @ fitted, weights @ actual, rtol=1e-5)  # it trains in single precision
    losses = [row_losses(each, NEW, study).mean() for each in (scorer, line.scorer("it"))]
    assert losses[0] < 0.9 * losses[1]


@pytest.mark.parametrize("family", ["cloglog", "multinomial", "tweedie", "gamma", "poisson"])
def test_the_gradient_is_that_of_the_familys_loss(family):
    objective = Training(fitter_of(TRAIN, study_of("tree", {}, family))).objective
    eta, direction = np.random.default_rng(0).normal(0, 0.5, (2, len(TRAIN), objective.width))
    slope = (objective.loss(eta + 1e-6 * direction) - objective.loss(eta - 1e-6 * direction)) / 2e-6
    own = objective.weights @ (objective.derivatives(eta)[0] * direction).sum(axis=1)
    assert slope == pytest.approx(own * (2 if objective.family.loss_name == "deviance" else 1), rel=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_the_stored_arrays_give_xgboosts_own_predictions(family):
    frame = TRAIN.assign(code=np.random.default_rng(0).geometric(0.08, len(TRAIN)).astype(str))
    analysis = gapfit.analyze(frame, **study_of("boosted", {}, family, predictors=f"{PREDICTORS} + C(code)"))
    fitter = analysis._walk.fitter(variants_of(analysis.study)["it"])
    training, options = Training(fitter), fitter.variant.fit_options
    binned = Binned.of(training, options)
    booster = boosted.Booster(boosted.Columns(binned), options, 10, training.objective.only(frame.index < 400))
    theirs = after(booster, 15)  # for rows that it learned from, and for others
    np.testing.assert_allclose(booster.forest().predict(binned.codes), theirs, atol=1e-6)
    np.testing.assert_allclose(
        binned.settled(booster.forest(), training.objective.weights).predict(binned.codes), theirs, atol=1e-6
    )


def test_a_stored_model_scores_without_xgboost(tmp_path):
    scorer = scorer_of("boosted", SIZED["boosted"])
    for name, content in encode(scorer).items():
        (tmp_path / name).write_bytes(content)
    NEW.to_parquet(tmp_path / "new")
    program = (
        "import sys, pathlib, pandas; sys.modules['xgboost'] = None\n"
        "from gapfit.scoring import Scorer; from gapfit.store.codec import decode\n"
        "scorer = decode(Scorer, lambda name: pathlib.Path(name).read_bytes())\n"
        "scorer.score(pandas.read_parquet('new')).to_parquet('scores')"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "scores")["prediction"], predicted(scorer, NEW))


@pytest.mark.parametrize("kind", SIZED)
def test_a_row_scores_the_same_in_any_batch_and_units_do_not_matter(kind):
    scorer = scorer_of(kind, SIZED[kind])
    whole = predicted(scorer, NEW)
    np.testing.assert_array_equal(predicted(scorer, NEW[::-7]), whole[::-7])
    scaled = scorer_of(kind, SIZED[kind], frame=TRAIN.assign(y=TRAIN["y"] * 2.0**-30))
    np.testing.assert_allclose(predicted(scaled, NEW) * 2.0**30, whole, atol=1e-4)


@pytest.mark.parametrize("kind", ["tree", "boosted"])
def test_contributions_add_up_and_name_the_right_column(kind):
    scorer = scorer_of(kind, SIZED[kind], "binomial", predictors="x + income + I(years / w)")
    parts = scorer.contributions(NEW)
    np.testing.assert_allclose(parts.sum(axis=1), logit(predicted(scorer, NEW)), atol=1e-10)
    assert parts["income"][NEW["income"] == -1].mean() > 0.5 > -0.3 > parts["income"][NEW["income"].isna()].mean()
    assert parts["years"].abs().mean() < 0.2 * parts["x"].abs().mean()


@pytest.mark.parametrize("kind", ["tree", "boosted"])
def test_what_training_never_met_is_the_usual_value_and_is_flagged(kind):
    scorer, linear = (scorer_of(*fit) for fit in ((kind, SIZED[kind]), ("ml", {})))
    rows = NEW[:50].assign(x=np.nan, job="new")
    found = scorer.score(rows)
    assert found["flags"].tolist() == linear.score(rows)["flags"].tolist()
    assert set(found["flags"]) == {"x: first-time hole; job: unseen level"}
    np.testing.assert_array_equal(
        found["prediction"], predicted(scorer, rows.assign(x=TRAIN["x"].quantile(0.5, "lower"), job="a"))
    )


def test_a_tree_says_where_each_kind_of_blank_goes():
    frame = TRAIN.assign(y=1.0 * (TRAIN["income"] < 48) + 0.01 * TRAIN["x"] ** 2)
    scorer = scorer_of("tree", {"leaves": 2}, frame=frame)
    said = [" ".join(condition(node)) for node in branches(scorer.estimate, scorer.coding, scorer.columns)]
    cut = said[1].split()[2]
    assert said[1:] == [f"income < {cut} or refused", f"income ≥ {cut} or missing"] and abs(float(cut) - 48) < 0.1


@pytest.mark.parametrize("family", ["binomial", "poisson", "quantile"])
@pytest.mark.parametrize("kind", ["tree", "boosted"])
def test_monotone_holds_against_the_data(kind, family):
    grid = NEW[:40].drop(columns="x").merge(pd.DataFrame({"x": np.linspace(-2, 2, 41)}), how="cross")
    for direction, sign in {"increasing": 1, "decreasing": -1}.items():
        scorer = scorer_of(kind, SIZED[kind] | {"monotone": {"x": direction}}, family)
        steps = sign * np.diff(predicted(scorer, grid).reshape(40, 41))
        assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize(
    ("monotone", "more", "message"),
    [
        ({"incme": "increasing"}, {}, "not in the formula. Did you mean 'income'"),
        ({"job": "increasing"}, {}, "'job', whose levels have no order"),
        ({"x": "increasing"}, {"predictors": "x + abs(x)"}, "does not follow it one way"),
        ({"x": "increasing"}, {"family": "multinomial"}, "needs a single prediction"),
        ({}, {"family": "gamma", "link": "identity"}, "Use the log link"),
    ],
)
def test_what_cannot_hold_is_refused(monotone, more, message):
    with pytest.raises((StudyError, FitError), match=message):
        scorer_of("tree", {"monotone": monotone}, **more)


@pytest.mark.parametrize("method", ["mean", "chained", "listwise"])
def test_other_methods_fill_a_new_hole_by_their_own_rule(method):
    frame = TRAIN.assign(twin=TRAIN["y"] + 0.1 * TRAIN["x"], job=np.where(TRAIN["y"] > 0.5, "high", "low"))
    frame = frame.assign(near=frame["twin"] + 0.5 * TRAIN["years"], twin=frame["twin"].mask(frame.index % 9 == 0))
    scorer = scorer_of("tree", {"leaves": 8}, "gaussian", method, "twin + near + job", frame=frame)
    full, holed = (predicted(scorer, rows) for rows in (frame.dropna(subset="twin"), frame.assign(twin=np.nan)))
    if method == "listwise":
        assert np.isnan(holed).all() and np.isfinite(full).all()
    elif method == "mean":
        np.testing.assert_array_equal(holed, predicted(scorer, frame.assign(twin=frame["twin"].mean())))
    else:
        assert np.corrcoef(predicted(scorer, frame.assign(twin=np.nan, job=None)), frame["y"])[0, 1] > 0.9


def test_a_shuffled_outcome_is_not_learned_on_any_number_of_threads():
    frame = TRAIN[:300].assign(bad=np.random.default_rng(0).permutation(TRAIN["bad"][:300]))
    variants = {kind: {"fit": options} for kind, options in TUNED.items()}
    keys = study_of("ml", {}, "binomial", variants=variants, comparison={"folds": 2}, columns={})
    found = compare(frame, study := gapfit.load_study(keys), Threads(1))
    figures = found.metrics[found.metrics["rows"] == "all"].set_index(["metric", "variant"])
    assert (abs(figures["value"]["auc"] - 0.5) <= 3 * figures["std_error"]["auc"]).all()
    share = frame["bad"].mean()
    assert (figures["value"]["log_loss"] < -1.03 * (share * np.log(share) + (1 - share) * np.log(1 - share))).all()

    class Eager(Threads):
        def map(self, task, shared, items, cells):
            return super().map(task, shared, items, 10**9)

    pd.testing.assert_frame_equal(compare(frame, study, Eager(2)).losses, found.losses, check_exact=True)


@pytest.mark.parametrize("key", ["cluster", "group", "time"])
def test_early_stopping_does_not_reward_remembering_a_group(key):
    """Each group has its own x and its own noise, so only folds that split groups make x look useful."""
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(60), 8)
    frame = pd.DataFrame({"unit": unit, "x": rng.normal(size=60)[unit], "y": rng.normal(size=60)[unit]})
    keys = study_of("boosted", {"learning_rate": 0.3, "max_trees": 40, "max_depth": 4}, predictors="x")
    tied = {"cluster": "unit"} if key == "cluster" else {"comparison": {key: "unit"}}
    analyses = (gapfit.analyze(frame, **keys | {"columns": {}} | more) for more in ({}, tied))
    naive, careful = (each.glance()["trees"].item() for each in analyses)
    assert naive == 40 and careful < 10


def test_tuning_folds_train_on_earlier_rows_and_fall_back_where_there_is_one_time():
    frame = TRAIN.assign(month=TRAIN.index % 12)
    fitter = fitter_of(frame, study_of("tree", {}, comparison={"time": "month"}))
    assert all(frame["month"][a].max() < frame["month"][b].min() for a, b, _ in fitter.tuning_folds(5))
    assert len(replace(fitter, dependence=Dependence(times=np.zeros(len(frame)))).tuning_folds(5)) == 5


@pytest.mark.parametrize("kind", SIZED)
def test_the_heavier_rows_decide(kind):
    heavy = TRAIN.index % 2 == 0
    x = TRAIN["x"].round()  # so that light rows never have a value to themselves
    frame = TRAIN.assign(x=x, y=np.where(heavy, 1, -1) * x, w=np.where(heavy, 9, 1))
    scorer = scorer_of(kind, SIZED[kind], frame=frame, predictors="x", weights="w")
    assert np.polyfit(x, predicted(scorer, frame), 1)[0] == pytest.approx(0.8, abs=0.1)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=30))
def test_cuts_set_every_value_apart(values):
    distinct = np.unique(values)
    assert np.searchsorted(features._cuts(np.array(values)), distinct, "right").tolist() == list(range(len(distinct)))
