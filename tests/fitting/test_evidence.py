"""Every fit, and every fold, takes a row for as many observations as it is worth."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gapfit
from gapfit.design.model_frame import Problem
from gapfit.design.splitting import Dependence
from gapfit.fitting import variants_of
from gapfit.fitting.evidence import Evidence
from gapfit.fitting.learners.training import Training
from gapfit.fitting.weights import read_weights

FITS = {
    "stepwise": {},
    "lasso": {},
    "tree": {},
    "boosted": {"learning_rate": 0.3, "max_depth": 2},
    "neural": {"units": 16, "penalty": 4, "max_epochs": 15},
    "scorecard": {},
}


def analysis(frame, formula, kind, **keys):
    variants = {"it": {"fit": {"kind": kind, **FITS.get(kind, {})}}}
    return gapfit.analyze(frame, formula, **{"family": "binomial", "variants": variants} | keys)


def predicted(result, frame):
    return result.scorer("it").score(frame)["prediction"].to_numpy()


@pytest.fixture(scope="module")
def loans():
    rng, n = np.random.default_rng(0), 10_000
    frame = pd.DataFrame({"a": rng.choice(list("ABCD"), n), "b": rng.integers(0, 3, n), "c": rng.integers(0, 2, n)})
    frame["p"] = expit(-3 + frame["a"].map({"A": 0, "B": 0.5, "C": 1, "D": 2}) + 0.5 * frame["b"])
    return frame.assign(y=(rng.random(n) < frame["p"]) * 1, amount=rng.integers(1, 51, n))


@pytest.fixture(scope="module")
def table(loans):
    return loans[["a", "b", "c", "y"]].value_counts().reset_index(name="n")


@pytest.mark.parametrize("kind", FITS)
def test_a_table_of_counts_gives_the_model_of_its_rows(loans, table, kind):
    found = predicted(analysis(table, "y ~ a + b", kind, weights="n"), loans)
    assert np.std(found - loans["p"]) < 0.2 * loans["p"].std()
    if kind in ("stepwise", "scorecard"):  # which draw no folds
        np.testing.assert_allclose(found, predicted(analysis(loans, "y ~ a + b", kind), loans), rtol=1e-6)


def test_a_table_of_counts_has_the_held_out_figures_of_its_rows(loans, table):
    grouped, rows = (
        analysis(frame, "y ~ a + b", "ml", weights=weights).comparison()
        for frame, weights in ((table, "n"), (loans, None))
    )
    ours, theirs = (each.metrics[each.metrics["rows"] == "all"] for each in (grouped, rows))
    assert (abs(ours["value"] - theirs["value"]) < theirs["std_error"] / 2).all()
    np.testing.assert_allclose(ours["std_error"], theirs["std_error"], rtol=0.05)
    assert set(ours["n_rows"]) == {len(loans)} == {grouped.calibration["n_rows"].sum()}
    assert np.average(grouped.losses["it"], weights=table["n"]) == pytest.approx(ours["value"].iloc[0])


@pytest.mark.parametrize("seed", range(5))
def test_folds_hold_out_each_counted_observation_once_and_never_train_on_it(seed):
    rng = np.random.default_rng(seed)
    counts, labelled = rng.geometric(0.2, 30), rng.random(30) < 0.8
    shares = np.array([split.shares(30) for split in Dependence().split(np.zeros(30), labelled, 4, rng, counts)])
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(shares[:, 1].sum(axis=0), labelled)
    np.testing.assert_allclose(shares * counts, (shares * counts).round(), atol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + b + c"])
def test_the_rows_and_not_the_weights_say_whether_a_table_is_grouped(loans, table, formula):
    def read(frame, weights):
        study = gapfit.load_study({"formula": formula, "family": "binomial", "weights": "w"})
        return read_weights(Problem.bind(frame.assign(w=weights), study))

    assert all(read(table, table["n"] + more).grouped for more in (0, 1, 0.5))
    for weights in (loans["amount"], loans["amount"] * 1000, loans["amount"] % 5 + 1):
        before, after = read(loans, weights), read(loans, weights + (loans.index == weights.argmax()))
        assert not before.grouped and before.worth * weights.sum() < len(loans)
        assert after.worth == pytest.approx(before.worth, rel=1e-3)


@pytest.mark.parametrize("kind", ["scorecard", "stepwise"])
def test_round_amounts_are_not_millions_of_loans(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(800, 5)), columns=list("abcde"))
    frame = frame.assign(y=(rng.random(800) < expit(frame["a"] - 1)) * 1, w=rng.integers(1, 51, 800) * 1000)
    exact, off = (
        predicted(analysis(frame.assign(w=frame["w"] + more), "y ~ .", kind, weights="w"), frame)
        for more in (0, frame.index == 0)
    )
    np.testing.assert_allclose(exact, off, atol=1e-4)
    assert np.std(exact - expit(frame["a"] - 1)) < 0.08


@pytest.mark.parametrize("kind", ["scorecard", "stepwise"])
def test_copies_within_a_cluster_are_worth_one_row(kind):
    rng = np.random.default_rng(0)
    units = pd.DataFrame(rng.normal(size=(150, 8))).add_prefix("x").rename_axis("unit")
    units["y"] = (rng.random(150) < expit(1.5 * units["x0"])) * 1
    copies = units.loc[units.index.repeat(6)].reset_index()
    once = predicted(analysis(units, "y ~ .", kind), units)
    for tied in ({"cluster": "unit"}, {"comparison": {"group": "unit"}}):
        np.testing.assert_allclose(predicted(analysis(copies, "y ~ .", kind, **tied), units), once, rtol=1e-5)


def test_a_predictor_that_varies_within_clusters_keeps_its_evidence():
    rng, unit = np.random.default_rng(0), np.arange(400) // 10
    x = np.c_[rng.normal(size=40)[unit], np.arange(400) % 10]
    assert Evidence(np.ones(400), unit).design_effects(x, rng.normal(size=40)[unit]) == pytest.approx([10, 1])


@pytest.mark.parametrize(("rate", "folds"), [(0.5, 1), (0.004, 5)])
def test_early_stopping_holds_out_enough_events(loans, rate, folds):
    result = analysis(loans.assign(y=(loans.index < rate * len(loans)) * 1), "y ~ a", "boosted")
    assert len(Training(result._walk.fitter(variants_of(result.study)["it"]))._folds) == folds


def test_no_fit_finds_anything_in_a_shuffled_outcome_of_counted_rows(loans):
    shuffled = loans.assign(y=np.random.default_rng(1).permutation(loans["y"]))[:1500]
    frame = shuffled[["a", "b", "amount", "y"]].value_counts().reset_index(name="n")
    variants = {kind: {"fit": {"kind": kind, **FITS.get(kind, {})}} for kind in (*FITS, "ml", "ridge", "elastic_net")}
    keys = {"family": "binomial", "weights": "n", "variants": variants, "comparison": {"folds": 2}}
    found = gapfit.analyze(frame, "y ~ a + b + amount", **keys).comparison()
    auc = found.metrics.query("rows == 'all' and metric == 'auc'")
    assert "1,500 observations" in found.folds and len(auc) == len(variants)
    assert (abs(auc["value"] - 0.5) <= 3 * auc["std_error"] + 1e-9).all()


@pytest.mark.parametrize("kind", ["scorecard", "tree"])
def test_many_levels_count_only_beyond_what_sorting_them_gains_by_chance(kind):
    rng, n = np.random.default_rng(0), 3_000
    code, x = rng.integers(0, 100, n), rng.normal(size=n)
    for effect in (0, 1.5):
        frame = pd.DataFrame({"x": x, "zip": [f"z{each}" for each in code]})
        frame["y"] = (rng.random(n) < expit(x - 1 + effect * (code % 2))) * 1
        truth = expit(x - 1 + effect * (code % 2))
        errors = [np.std(predicted(analysis(frame, f, kind), frame) - truth) for f in ("y ~ x + zip", "y ~ x")]
        assert errors[0] < (0.9 if effect else 1.1) * errors[1]  # a fit that ignores zip has a ratio of 1
